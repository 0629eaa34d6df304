"""Saves, finds and renders a client's templates."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shared.channels.push import refuse_reserved_keys
from shared.db.database import Database
from shared.features.templates import model
from shared.features.templates.model import Channels, Precondition, Sample, StoredTemplate, TemplateVersion
from shared.features.templates.sandbox import CHECK_SYNTAX, Budget, Sandbox, job
from shared.features.templates.store import Current, TemplateStore
from shared.model.errors import InvalidInputError, NotRenderedError
from shared.model.notification import Notification, Wording
from shared.model.views import Page, paged


class Templates:
    """`name` and `raw` are as the user gave them; what is wrong with them is raised as InvalidInputError."""

    def __init__(self, database: Database, channels: Channels) -> None:
        self._store = TemplateStore(database)
        self._channels = channels
        self._sandbox = Sandbox()

    async def render(
        self, client: str, notifications: Sequence[Notification]
    ) -> list[InvalidInputError | NotRenderedError | None]:
        """Fills in each notification from the newest version of its template, or says why it cannot."""
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for position, notification in enumerate(notifications):
            positions[notification.template or ""].append(position)
        errors: list[InvalidInputError | NotRenderedError | None] = [None] * len(notifications)
        budget = Budget()
        for name, group in positions.items():
            current = await self._store.current((client, name))
            if current is None:
                for position in group:
                    errors[position] = InvalidInputError.of("template", f"there is no template `{name}`")
                continue
            jobs = [_job_of(notifications[position]) for position in group]
            results = await self._sandbox.run(client, current.body, jobs, budget)
            for position, result in zip(group, results, strict=True):
                if isinstance(result, Exception):
                    errors[position] = result
                else:
                    _fill(notifications[position], current, result)
        return errors

    async def save(
        self, client: str, name: str, raw: Any, precondition: Precondition
    ) -> tuple[TemplateVersion, bool]:
        """The version that now holds `raw`, and whether the name is new. May raise StaleVersionError."""
        name = model.read_template_name(name)
        template = model.read_template(raw, self._channels)
        refuse_reserved_keys(template.push_data or (), "pushData")
        body = template.to_json()
        await self._run_one(client, body, CHECK_SYNTAX)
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
        sample = model.read_sample(raw, self._channels, Sample)
        row = await self._store.get(client, model.read_template_name(name), version)
        return await self._preview(client, row.body, sample) if row else None

    async def preview_draft(self, client: str, raw: Any) -> Wording:
        """`raw` also holds the `template` itself, which is not saved."""
        draft = model.read_sample(raw, self._channels, model.Draft)
        body = draft.template.to_json()
        await self._run_one(client, body, CHECK_SYNTAX)
        return await self._preview(client, body, draft)

    async def list(self, client: str, cursor: str | None = None, limit: int = 200) -> Page[TemplateVersion]:
        """In order of name."""
        rows = await self._store.names(client, cursor or "", limit + 1)
        versions = [TemplateVersion(name=name, version=version, created_at=at) for name, version, at in rows]
        return paged(versions, limit, lambda each: each.name, lambda each: each)

    async def close(self) -> None:
        await self._sandbox.close()

    async def _preview(self, client: str, body: str, sample: Sample) -> Wording:
        wordings = await self._run_one(client, body, job(sample.locale, [sample.channel or ""], sample.data))
        [wording] = wordings.values()
        return Wording(**wording)

    async def _run_one(self, client: str, body: str, only_job: bytes) -> dict[str, dict[str, Any]]:
        [result] = await self._sandbox.run(client, body.encode(), [only_job], Budget())
        if isinstance(result, Exception):
            raise result
        return result


def _job_of(notification: Notification) -> bytes:
    channels = list(dict.fromkeys(contact.type for contact in notification.contacts))
    return job(notification.locale, channels, notification.data)


def _fill(notification: Notification, template: Current, wordings: dict[str, dict[str, Any]]) -> None:
    # If every channel has an override, the common wording was not rendered: its variables are not needed.
    common = wordings.pop("", None) or next(iter(wordings.values())) | {"html": None}
    notification.subject = common["subject"]
    notification.message = common["message"]
    notification.html = common["html"]
    notification.template_version = template.version
    notification.push_data = template.push_data
    if wordings:
        notification.wordings = {channel: Wording(**wording) for channel, wording in wordings.items()}
