"""SMS through Twilio."""

from collections.abc import Iterable, Mapping
from typing import Annotated
from urllib.parse import urlencode

from pydantic import AfterValidator, Field, SecretStr
from yarl import URL

from shared.channels.pasted import clean_pasted
from shared.channels.settings import BaseUrl, reveal
from shared.channels.sms import Sms, SmsSettings
from shared.model.outcome import Outcome
from shared.model.receipt import BadSignatureError, Receipt
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.net.urls import basic_auth
from shared.providers.base import Envelope, Provider
from shared.providers.http_provider import FORM
from shared.providers.twilio.receipts import DEAD_NUMBER_CODES, read_callback

_LOGIN_FAULTS = {10001, 20003, 20005, 20006, 20008, 20010, 20404, 30002}
# The other faults of a sender depend on the recipient's country or carrier.
_ACCOUNT_WIDE = {*_LOGIN_FAULTS, 20429, 21603, 21609, 21660, 21701, 21704, 21705, 63038}
_ACCOUNT_FAULTS = {
    *_LOGIN_FAULTS,
    *(10002, 21267, 21607, 21608),  # a trial's limits
    *(21210, 21212, 21601, 21603, 21606, 21612, 21616, 21657, 21659, 21660, 21661, 21910),  # the sender
    *(21701, 21702, 21703, 21704, 21705, 21709, 21711),  # the Messaging Service
    *(30018, 30024, 30032, 30033, 30034, 30035),  # the sender's registration
    *(21408, 21609),  # a region that is switched off; our callback's URL
}
_REFUSED = {
    *(21214, 21217, 21265, 21266, 21268, 21401, 21604, 21635),  # the number
    *(21602, 21605, 21617, 21618, 30007, 30019),  # the text
}
_OVER_LIMIT = {21611, 30001, 30022, 30023, 63038}  # the sender's queue or rate; a daily limit


class TwilioSettings(SmsSettings):
    required = ("twilio_account_sid", "twilio_auth_token", "twilio_from")

    twilio_account_sid: str | None = Field(default=None, pattern=r"^\w+$")
    twilio_auth_token: SecretStr | None = None
    twilio_from: Annotated[str, AfterValidator(clean_pasted)] | None = None
    twilio_api_url: BaseUrl = "https://api.twilio.com"


class TwilioProvider(Provider):
    channel_type = Sms
    settings_type = TwilioSettings
    max_concurrency = 25  # Twilio limits the requests in flight, and queues for each sender by itself

    def __init__(self, settings: TwilioSettings, pools: Pools) -> None:
        super().__init__(settings, pools)
        sid, sender = settings.twilio_account_sid or "", settings.twilio_from or ""
        self._token, self._public_url = reveal(settings.twilio_auth_token), settings.public_url
        self._url = f"{settings.twilio_api_url}/2010-04-01/Accounts/{sid}"
        self._login = {"Authorization": basic_auth(sid.encode(), self._token.encode())}
        is_service = sender.startswith("MG") and len(sender) > 11  # a sender's name has at most 11
        self._sender = {"MessagingServiceSid" if is_service else "From": sender}

    def secrets(self, address: str) -> Iterable[str]:
        return [self._login["Authorization"].removeprefix("Basic "), self._token]

    def read_receipt(self, path_and_query: str, headers: Mapping[str, str], body: bytes) -> Receipt:
        if not self._token or not self._public_url:
            raise BadSignatureError("SMS receipts need TIDINGS_TWILIO_AUTH_TOKEN and TIDINGS_PUBLIC_URL")
        signature = {name.lower(): value for name, value in headers.items()}.get("x-twilio-signature", "")
        return read_callback(self._token, self._public_url, path_and_query, signature, body)

    async def _send(self, envelope: Envelope) -> Outcome:
        form = {"To": envelope.address, "Body": envelope.text, **self._sender}
        if public_url := self._public_url:
            # The URL names the contact, as a receipt can arrive before Twilio's id has been stored.
            form["StatusCallback"] = f"{public_url}/receipts/sms/{envelope.key}/{envelope.contact_index}"
        url = URL(f"{self._url}/Messages.json")
        reply = await self._pools.providers.request("POST", url, FORM | self._login, urlencode(form).encode())
        outcome = _outcome(reply)
        # Twilio has also called a number invalid for being the sender's own.
        outcome.dead_contact &= envelope.address != self._sender.get("From")
        return outcome

    async def _verify(self) -> Outcome:
        url = URL(f"{self._url}.json")
        reply = await self._pools.providers.request("GET", url, self._login, repeatable=True)
        match reply.json():
            case {"status": "active"} if reply.ok:
                return Outcome.sent("the account is active")
            case {"status": str(status)} if reply.ok:
                return Outcome.misconfigured(f"the Twilio account is {status}")
        return _failure(reply)


def _outcome(reply: Reply) -> Outcome:
    match reply.json():
        case {"status": "failed" | "undelivered" | "canceled" as status, **rest} if reply.ok:
            return _refusal(reply, rest.get("error_code"), rest.get("error_message") or status)
        case {"sid": str(sid), **rest} if reply.ok:
            return Outcome.sent(str(rest.get("status", "")), sid)
        case {"code": int()}:
            return _failure(reply)
    return Outcome.sent(f"HTTP {reply.status}") if reply.accepted else reply.failure()


def _failure(reply: Reply) -> Outcome:
    match reply.json():
        case {"code": int(code), **rest}:
            return _refusal(reply, code, rest.get("message") or rest.get("detail") or "refused")
    return reply.failure()


def _refusal(reply: Reply, code: object, message: object) -> Outcome:
    cause = f"{message} (Twilio error {code})"
    number = code if isinstance(code, int) else 0
    account_wide = number in _ACCOUNT_WIDE or reply.status == 401
    if str(number) in DEAD_NUMBER_CODES:
        return Outcome.permanent(reply.describe(cause), dead_contact=True)
    if number in _ACCOUNT_FAULTS or reply.status in (401, 403, 404):
        return Outcome.misconfigured(reply.describe(cause), account_wide=account_wide)
    if number in _OVER_LIMIT or reply.status == 429:
        return reply.throttled(cause, account_wide=account_wide)
    return Outcome.permanent(reply.describe(cause)) if number in _REFUSED else reply.failure(cause)
