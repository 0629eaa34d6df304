"""Push notifications through Firebase Cloud Messaging's HTTP v1 API."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pydantic import SecretStr

from shared.channels.push import Push, alert_of, data_of
from shared.channels.settings import BaseUrl, ChannelSettings, reveal
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.providers.base import Envelope, fingerprint
from shared.providers.http_provider import HttpProvider
lazy from shared.providers.fcm.login import GoogleLogin


class FcmSettings(ChannelSettings):
    required = ("fcm_credentials",)

    fcm_credentials: SecretStr | None = None
    fcm_api_url: BaseUrl = "https://fcm.googleapis.com"


class FcmProvider(HttpProvider):
    channel_type = Push
    settings_type = FcmSettings
    default_rates: ClassVar = {"push": Rate(600_000, 60), "push.device": Rate(240, 60)}

    def __init__(self, settings: FcmSettings, pools: Pools) -> None:
        super().__init__(settings, pools)
        self._is_configured = not settings.missing
        if self._is_configured:
            self._login = GoogleLogin(reveal(settings.fcm_credentials), pools.providers)
            self._url = f"{settings.fcm_api_url}/v1/projects/{self._login.project_id}/messages:send"

    def rate_units(self, address: str) -> Mapping[str, str]:
        return {"push.device": fingerprint(address)}

    def secrets(self, address: str) -> Iterable[str]:
        return [self._login.last_token] if self._is_configured else []

    async def close(self) -> None:
        if self._is_configured:
            await self._login.close()

    async def _send(self, envelope: Envelope) -> Outcome:
        address = envelope.address
        message: dict[str, Any] = {"fid": address[4:]} if address.startswith("fid:") else {"token": address}
        message["notification"] = alert_of(envelope.notification)
        if data := data_of(envelope.notification):
            message["data"] = data
        envelope.may_have_arrived = False
        await self._login.token()
        envelope.may_have_arrived = True
        return await self._submit({"message": message})

    async def _verify(self) -> Outcome:
        outcome = await self._submit({"validate_only": True, "message": {"topic": "tidings"}})
        return Outcome.sent("the service account may send") if outcome.provider_id else outcome

    async def _submit(self, request: object) -> Outcome:
        token = await self._login.token()
        reply = await self._call_provider(self._url, request, {"Authorization": f"Bearer {token}"})
        if reply.status == 401 and not _error(reply)[0]:
            token = await self._login.token(refused=token)
            reply = await self._call_provider(self._url, request, {"Authorization": f"Bearer {token}"})
        match reply.json():
            case {"name": str(name)} if reply.ok:
                return Outcome.sent(provider_id=name)
            case {"error": _}:
                return _failure(reply)
        return Outcome.sent(f"HTTP {reply.status}") if reply.accepted else _failure(reply)


def _error(reply: Reply) -> tuple[str, str]:
    """FCM's own code, which says more than the HTTP status, and the message. Each may be empty."""
    match reply.json():
        case {"error": dict(error)}:
            message, details = str(error.get("message", "")), error.get("details")
            for detail in details if isinstance(details, list) else ():
                match detail:
                    case {"@type": str(kind), "errorCode": str(code)} if kind.endswith(".FcmError"):
                        return code, message
            return "", message
    return "", ""


def _failure(reply: Reply) -> Outcome:
    code, message = _error(reply)
    cause = f"{code} {message}".strip()
    if code == "UNREGISTERED":
        return Outcome.permanent(reply.describe(cause), dead_contact=True)
    if reply.status == 400 and cause:
        return Outcome.permanent(reply.describe(cause))
    if reply.status in (401, 403, 404):
        # FCM's own codes are about one token's project or platform, and a 404 may be about the token.
        account_wide = not code and reply.status != 404
        detail = f"{reply.describe(cause)} (check TIDINGS_FCM_CREDENTIALS)"
        return Outcome.misconfigured(detail, account_wide=account_wide)
    if reply.status == 429:
        # A device's limit has the same code. Google names the project when the quota is the project's.
        return reply.throttled(cause, default=60, account_wide="consumer 'project" in message)
    return reply.failure(cause)
