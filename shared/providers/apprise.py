"""Apprise's services. A contact names one of the operator's targets: an Apprise URL can read local files."""

import logging
import re
from typing import TYPE_CHECKING, Annotated

from pydantic import SecretStr

from shared.channels.base import Channel, Envelope, NotConfiguredError
from shared.channels.chat import INVISIBLE
from shared.model.errors import SetupError
from shared.model.outcome import Outcome
from shared.net.http import Pools
from shared.net.reply import DEFAULT_PAUSE
from shared.providers.settings import checked_by
from shared.settings import Section, load

if TYPE_CHECKING:
    import apprise

_NAME = r"[\w.-]+"
# Apprise does not disarm mentions, and its services each have their own.
_MENTION = re.compile(r"@(?=everyone|here)|(?<!\w)@(?=[\w&])|<(?=!)")
_HTTP_STATUS = re.compile(r"\berror=([1-5][0-9]{2})\b")


def _urls_by_name(text: str) -> dict[str, str]:
    urls: dict[str, str] = {}
    # A comma inside a URL does not start another target.
    for item in re.split(rf"\s*,\s*(?={_NAME}\s*=\s*\w+://)", text.strip(", \t\r\n")):
        match = re.fullmatch(rf"({_NAME})\s*=\s*(\w+://.*)", item)
        if not match or match[1].lower() in urls:
            raise ValueError(
                "write each target, under a name of its own, as in ops=ntfy://topic,pager=pover://…"
            )
        urls[match[1].lower()] = match[2]
    return urls


class AppriseSettings(Section):
    apprise_targets: Annotated[SecretStr, checked_by(_urls_by_name)] | None = None


class Apprise(Channel):
    name = "apprise"
    max_concurrency = 1  # a target is one object, with state, that runs in a thread

    def __init__(self, _: Pools) -> None:
        targets = load(AppriseSettings).apprise_targets
        urls = _urls_by_name(targets.get_secret_value()) if targets else {}
        self._targets = {name: _open_target(name, url) for name, url in urls.items()}

    def parse(self, value: str) -> str:
        if not self._targets:
            raise NotConfiguredError(self.name, "TIDINGS_APPRISE_TARGETS")
        if value.lower() not in self._targets:
            raise ValueError("must be the name of a target in TIDINGS_APPRISE_TARGETS, never a URL")
        return value.lower()

    def destination(self, address: str) -> str:
        return address

    async def send(self, envelope: Envelope) -> Outcome:
        target = self._targets.get(envelope.address)
        if target is None:
            return Outcome.misconfigured(f"TIDINGS_APPRISE_TARGETS has no target named {envelope.address}")
        title = _disarm(envelope.notification.subject or "")
        result = await target.async_notify(body=_disarm(envelope.text), title=title, body_format="text")
        if result:
            return Outcome.sent()
        # Apprise's log lines may quote a token, so only the status is taken from them.
        statuses = _HTTP_STATUS.findall(" ".join(entry.message for entry in result.logs()))
        if not statuses:
            return Outcome.transient(f"Apprise reported {result.status.name.lower()}")
        detail = f"Apprise reported HTTP {statuses[-1]}"
        if statuses[-1] == "429":
            return Outcome.throttled(detail, DEFAULT_PAUSE)
        return Outcome.misconfigured(detail) if statuses[-1] == "401" else Outcome.transient(detail)

    async def verify(self) -> None:
        return None


def _disarm(text: str) -> str:
    return _MENTION.sub(rf"\g<0>{INVISIBLE}", text)


def _open_target(name: str, url: str) -> "apprise.Apprise":
    try:
        import apprise
    except ImportError:
        raise SetupError("TIDINGS_APPRISE_TARGETS is set, so install the extra: tidings[apprise]") from None
    # Its log lines hold URLs and message text.
    logger = logging.getLogger("apprise")
    logger.propagate, logger.handlers = False, [logging.NullHandler()]
    logger.setLevel(logging.WARNING)

    asset = apprise.AppriseAsset(app_id="Tidings", app_desc="Tidings", http_redirects=False)
    service = apprise.Apprise.instantiate(url, asset=asset)
    if service is None:
        raise SetupError(f"TIDINGS_APPRISE_TARGETS: Apprise cannot use the URL of {name}")
    # Its own retries would multiply ours, and `optional` reports a failure as a success.
    service.retry, service.optional = 0, False
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.SPLIT
    return apprise.Apprise(service, asset=asset)
