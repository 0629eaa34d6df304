"""Saves, finds and renders a client's templates."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from shared.channels.links import Links
from shared.channels.push import refuse_reserved_keys
from shared.db.database import Database
from shared.features.capacity.threads import in_thread
from shared.features.templates import model
from shared.features.templates.model import Channels, Precondition, Sample, StoredTemplate, TemplateVersion
from shared.features.templates.process import TEXT_OF_HTML
from shared.features.templates.sandbox import CHECK_SYNTAX, Budget, Rendered, Sandbox, job
from shared.features.templates.store import Current, TemplateStore
from shared.features.templates.variables import locale_of, may_be_recipients_fault, variables_of
from shared.model import exact_json
from shared.model.errors import InvalidInputError, NotRenderedError
from shared.model.notification import Notification, Wording
from shared.model.views import Page, paged

RenderError = InvalidInputError | NotRenderedError


class Templates:
    """`name` and `raw` are as the user gave them; what is wrong with them is raised as InvalidInputError."""

    def __init__(self, database: Database, channels: Channels, links: Links) -> None:
        self._store = TemplateStore(database)
        self._channels = channels
        self._links = links
        self._sandbox = Sandbox()

    async def render(self, client: str, notification: Notification) -> None:
        """Fills it in from the newest version of its template."""
        budget = Budget()
        try:
            errors = await self.render_some(client, {0: notification}, budget)
        finally:
            self.release(client, budget)
        if errors[0]:
            raise errors[0]

    async def render_some(
        self, client: str, notifications: Mapping[int, Notification], budget: Budget
    ) -> dict[int, RenderError | None]:
        """Fills in missing messages, from templates or HTML, until the caller should store them and `release`.

        Returns at least one of the keys, each with the reason if it could not be filled in.
        """
        errors: dict[int, RenderError | None] = {}
        groups: defaultdict[str | None, list[int]] = defaultdict(list)
        for position, notification in notifications.items():
            if notification.needs_rendering:
                groups[notification.template].append(position)
            else:
                errors[position] = None
        for name, group in groups.items():
            current = await self._store.current((client, name)) if name else None
            if name and current is None:
                missing = InvalidInputError.of("template", f"there is no template `{name}`")
                errors.update(dict.fromkeys(group, missing))
                continue
            jobs = {}
            for position in group:
                try:
                    jobs[position] = self._first_job(client, notifications[position], current)
                except InvalidInputError as error:
                    errors[position] = error
            body = current.body if current else TEXT_OF_HTML
            results = await self._sandbox.run(client, body, list(jobs.values()), budget)
            for position, result in zip(jobs, results, strict=False):
                errors[position] = _fill(notifications[position], current, result)
            if len(results) < len(jobs):
                break
        return errors

    async def pinned(self, client: str, notification: Notification) -> Current:
        """The version of its template that it was accepted with. Versions are never deleted."""
        template = await self._store.pinned(
            client, notification.template or "", notification.template_version or 0
        )
        if template is None:
            raise NotRenderedError("The version of its template is missing")
        return template

    async def render_pinned(
        self, client: str, notification: Notification, template: Current, channels: Sequence[str]
    ) -> None:
        """May raise InvalidInputError."""
        data = variables_of(client, notification, template.mentions, self._links, is_trial=False)
        _fill(
            notification,
            template,
            await self._run_one(client, template.body, job(locale_of(notification), channels, data)),
        )

    def release(self, client: str, budget: Budget) -> None:
        self._sandbox.release(client, budget)

    async def save(
        self, client: str, name: str, raw: Any, precondition: Precondition
    ) -> tuple[TemplateVersion, bool]:
        """The version that now holds `raw`, and whether the name is new. May raise StaleVersionError."""
        name = model.read_template_name(name)
        template = await in_thread(client, model.read_template, raw, self._channels)
        refuse_reserved_keys(template.push_data or (), "pushData")
        body = template.to_json()
        await self._run_one(client, body.encode(), CHECK_SYNTAX)
        return await self._store.save(client, name, body, precondition)

    async def get(self, client: str, name: str, version: int | None = None) -> StoredTemplate | None:
        """An old version can be read even after the template has been deleted."""
        name = model.read_template_name(name)
        row = await self._store.get(client, name, version)
        if row is None:
            return None
        return StoredTemplate(
            name=name, version=row.version, created_at=row.created_at, **json.loads(row.body)
        )

    async def delete(self, client: str, name: str, precondition: Precondition) -> bool:
        """Whether there was such a template. May raise StaleVersionError."""
        return await self._store.delete(client, model.read_template_name(name), precondition)

    async def preview(self, client: str, name: str, raw: Any, version: int | None = None) -> Wording | None:
        """`raw` holds `data`, `locale` and `channel`. None if there is no such template."""
        sample = await in_thread(client, model.read_sample, raw, self._channels, Sample)
        row = await self._store.get(client, model.read_template_name(name), version)
        return await self._preview(client, row.body, sample) if row else None

    async def preview_draft(self, client: str, raw: Any) -> Wording:
        """`raw` also holds the `template` itself, which is not saved."""
        draft = await in_thread(client, model.read_sample, raw, self._channels, model.Draft)
        body = draft.template.to_json()
        await self._run_one(client, body.encode(), CHECK_SYNTAX)
        return await self._preview(client, body, draft)

    async def list(self, client: str, cursor: str | None = None, limit: int = 200) -> Page[TemplateVersion]:
        """In order of name."""
        rows = await self._store.names(client, cursor or "", limit + 1)
        versions = [TemplateVersion(name=name, version=version, created_at=at) for name, version, at in rows]
        return paged(versions, limit, lambda each: each.name, lambda each: each)

    async def close(self) -> None:
        await self._sandbox.close()

    def _first_job(self, client: str, notification: Notification, template: Current | None) -> bytes:
        if template is None:
            return exact_json.dumps(notification.html)
        channels = list(dict.fromkeys(contact.type for contact in notification.contacts))
        data = variables_of(client, notification, template.mentions, self._links, is_trial=True)
        return job(locale_of(notification), channels or notification.wanted_channels or [""], data)

    async def _preview(self, client: str, body: str, sample: Sample) -> Wording:
        wordings = await self._run_one(
            client, body.encode(), job(sample.locale, [sample.channel or ""], sample.data)
        )
        [wording] = wordings.values()
        return Wording(**wording)

    async def _run_one(self, client: str, body: bytes, only_job: bytes) -> dict[str, dict[str, Any]]:
        budget = Budget()
        try:
            while not (results := await self._sandbox.run(client, body, [only_job], budget)):
                pass  # others took the room for rendered text first
        finally:
            self.release(client, budget)
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]


def _fill(notification: Notification, template: Current | None, wordings: Rendered) -> RenderError | None:
    if template:
        notification.template_version, notification.push_data = template.version, template.push_data
    if isinstance(wordings, InvalidInputError) and template:
        return None if may_be_recipients_fault(wordings, notification, template.mentions) else wordings
    if isinstance(wordings, Exception):
        return wordings
    if template is None:
        notification.message = wordings[""]["message"]
        return None
    # If every channel has an override, the common wording was not rendered: its variables are not needed.
    common = wordings.pop("", None) or next(iter(wordings.values())) | {"html": None}
    notification.subject = common["subject"]
    notification.message = common["message"]
    notification.html = common["html"]
    if wordings:
        notification.wordings = {channel: Wording(**wording) for channel, wording in wordings.items()}
    return None
