"""Push notifications through Firebase Cloud Messaging's HTTP v1 API."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import SecretStr

from shared.channels.base import Envelope, NotConfiguredError, fingerprint
from shared.model import exact_json
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.providers.http_provider import HttpChannel
from shared.providers.settings import BaseUrl
from shared.settings import Section, load

if TYPE_CHECKING:
    from shared.providers.fcm.login import GoogleLogin

PAYLOAD_LIMIT = 4096
_TOKEN = re.compile(r"[A-Za-z0-9_:.-]*[A-Za-z0-9_-]")
_RESERVED_KEY = re.compile(r"from|message_type|gcm|gcm\..*|google.*", re.DOTALL)


class PushSettings(Section):
    fcm_credentials: SecretStr | None = None
    fcm_api_url: BaseUrl = "https://fcm.googleapis.com"


class Push(HttpChannel):
    name = "push"
    default_rates: ClassVar = {"push": Rate(600_000, 60), "push.device": Rate(240, 60)}

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        settings = load(PushSettings)
        self._api_url = settings.fcm_api_url
        self._login: GoogleLogin | None = None
        if settings.fcm_credentials:
            from shared.providers.fcm import login as google_login

            self._login = google_login.GoogleLogin(
                settings.fcm_credentials.get_secret_value(), pools.providers
            )

    def parse(self, value: str) -> str:
        self._require_login()
        if not _TOKEN.fullmatch(value):
            raise ValueError("must be an FCM registration token, or fid: and a Firebase installation id")
        return value

    def check(self, notification: Notification) -> None:
        data = _data(notification)
        refuse_reserved_keys(data, "data")
        pairs = (*_alert(notification).items(), *data.items())
        if (size := sum(len(f"{key}{value}".encode()) for key, value in pairs)) > PAYLOAD_LIMIT:
            cause = f"with subject and data it is {size} bytes long, and a push holds {PAYLOAD_LIMIT}"
            raise InvalidInputError.of("message", cause)

    def destination(self, address: str) -> str:
        return self.name

    def rate_units(self, address: str) -> Mapping[str, str]:
        return {"push.device": fingerprint(address)}

    def secrets(self, address: str) -> Iterable[str]:
        return [self._login.last_token] if self._login and self._login.last_token else []

    async def close(self) -> None:
        if self._login:
            await self._login.close()

    async def _send(self, envelope: Envelope) -> Outcome:
        address = envelope.address
        message: dict[str, Any] = {"fid": address[4:]} if address.startswith("fid:") else {"token": address}
        message["notification"] = _alert(envelope.notification)
        if data := _data(envelope.notification):
            message["data"] = data
        return await self._submit({"message": message})

    async def _verify(self) -> Outcome:
        outcome = await self._submit({"validate_only": True, "message": {"topic": "tidings"}})
        return Outcome.sent("the service account may send") if outcome.provider_id else outcome

    async def _submit(self, request: object) -> Outcome:
        login = self._require_login()
        url = f"{self._api_url}/v1/projects/{login.project_id}/messages:send"
        token = await login.token()
        reply = await self._call_provider(url, request, {"Authorization": f"Bearer {token}"})
        if reply.status == 401 and not _error(reply)[0]:
            token = await login.token(refused=token)
            reply = await self._call_provider(url, request, {"Authorization": f"Bearer {token}"})
        match reply.json():
            case {"name": str(name)} if reply.ok:
                return Outcome.sent(provider_id=name)
            case {"error": _}:
                return _failure(reply)
        return Outcome.sent(f"HTTP {reply.status}") if reply.accepted else _failure(reply)

    def _require_login(self) -> "GoogleLogin":
        if self._login is None:
            raise NotConfiguredError(self.name, "TIDINGS_FCM_CREDENTIALS")
        return self._login


def refuse_reserved_keys(keys: Iterable[str], field: str) -> None:
    if reserved := next(filter(_RESERVED_KEY.fullmatch, keys), None):
        raise InvalidInputError.of(field, f"FCM reserves the key {reserved[:50]!r}")


def _alert(notification: Notification) -> dict[str, str]:
    title = {"title": notification.subject} if notification.subject else {}
    return {**title, "body": notification.message}


def _data(notification: Notification) -> dict[str, str]:
    """FCM takes only strings, so any other value goes as its JSON."""
    return {
        key: value if isinstance(value, str) else exact_json.dumps(value).decode()
        for key, value in (notification.data or {}).items()
        if notification.push_data is None or key in notification.push_data
    }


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
        return Outcome.misconfigured(f"{reply.describe(cause)} (check TIDINGS_FCM_CREDENTIALS)")
    return reply.throttled(cause, default=60) if reply.status == 429 else reply.failure(cause)
