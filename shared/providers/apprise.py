"""The services that the Apprise library knows."""

import logging
import re
from importlib.util import find_spec

lazy import apprise

from shared.channels.apprise import Apprise, AppriseSettings
from shared.channels.text import ZERO_WIDTH_SPACE
from shared.model.errors import SetupError
from shared.model.outcome import Outcome
from shared.net.http import Pools
from shared.providers.base import Envelope, Provider

# Apprise does not escape mentions, and its services each have their own.
_MENTION = re.compile(r"@(?=everyone|here)|(?<!\w)@(?=[\w&])|<(?=!)")
_HTTP_STATUS = re.compile(r"\berror=([1-5][0-9]{2})\b")


class AppriseProvider(Provider):
    channel_type = Apprise
    settings_type = AppriseSettings
    max_concurrency = 1  # a target is one object, with state, that runs in a thread

    def __init__(self, settings: AppriseSettings, pools: Pools) -> None:
        super().__init__(settings, pools)
        self._targets = {name: _open_target(name, url) for name, url in settings.urls.items()}

    def account(self, address: str) -> str:
        return f"{self.channel.name}:{address}"

    def destination(self, address: str) -> str:
        return address

    async def _send(self, envelope: Envelope) -> Outcome:
        target = self._targets.get(envelope.address)
        if target is None:
            return Outcome.misconfigured(f"TIDINGS_APPRISE_TARGETS has no target named {envelope.address}")
        title = _break_mentions(envelope.notification.subject or "")
        result = await target.async_notify(
            body=_break_mentions(envelope.text), title=title, body_format="text"
        )
        if result:
            return Outcome.sent()
        # Apprise's log lines may quote a token, so only the status is taken from them.
        log = " ".join(entry.message for entry in result.logs())
        if not (statuses := _HTTP_STATUS.findall(log)):
            is_down = "connection error" in log.lower()
            return Outcome.transient(f"Apprise reported {result.status.name.lower()}", account_wide=is_down)
        detail = f"Apprise reported HTTP {statuses[-1]}"
        if statuses[-1] == "429":
            return Outcome.throttled(detail, account_wide=True)  # a target is both an account and its address
        if statuses[-1] == "401":
            return Outcome.misconfigured(detail, account_wide=True)
        return Outcome.transient(detail, account_wide=statuses[-1].startswith("5"))


def _break_mentions(text: str) -> str:
    return _MENTION.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)


def _open_target(name: str, url: str) -> apprise.Apprise:
    if not find_spec("apprise"):
        raise SetupError("TIDINGS_APPRISE_TARGETS is set, so install the extra: tidings[apprise]")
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
