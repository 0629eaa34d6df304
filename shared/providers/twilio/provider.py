"""SMS through Twilio."""

from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

from pydantic import AfterValidator, Field, SecretStr
from yarl import URL

from shared.channels.base import Envelope, NotConfiguredError
from shared.channels.chat import utf16_length
from shared.channels.pasted import clean_pasted
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification
from shared.model.outcome import Outcome
from shared.model.receipt import BadSignatureError, Receipt
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.net.urls import basic_auth
from shared.providers.http_provider import FORM, HttpChannel
from shared.providers.settings import BaseUrl, require_together
from shared.providers.twilio.receipts import DEAD_NUMBER_CODES, read_callback
from shared.settings import Section, load

TEXT_LIMIT = 1600
_OPERATORS = {
    *(10001, 20003, 20005, 20006, 20008, 20010, 20404, 30002),  # the login or the account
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


def _region(text: str) -> str:
    from shared.channels.phone import REGIONS

    if text.upper() not in REGIONS:
        raise ValueError("must be a country's two-letter code, such as US")
    return text.upper()


class SmsSettings(Section):
    twilio_account_sid: str | None = Field(default=None, pattern=r"^\w+$")
    twilio_auth_token: SecretStr | None = None
    twilio_from: Annotated[str, AfterValidator(clean_pasted)] | None = None
    twilio_api_url: BaseUrl = "https://api.twilio.com"
    sms_region: Annotated[str, AfterValidator(_region)] | None = None
    public_url: BaseUrl | None = None


class _Account(NamedTuple):
    url: str
    token: str
    authorization: str
    sender: Mapping[str, str]


class Sms(HttpChannel):
    name = "sms"
    max_concurrency = 25  # Twilio limits the requests in flight, and queues for each sender by itself

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        self._settings = settings = load(SmsSettings)
        require_together(settings, "twilio_account_sid", "twilio_auth_token", "twilio_from")
        self._account = None
        if settings.twilio_account_sid and settings.twilio_auth_token and settings.twilio_from:
            sid, token, sender = (
                settings.twilio_account_sid,
                settings.twilio_auth_token.get_secret_value(),
                settings.twilio_from,
            )
            is_service = sender.startswith("MG") and len(sender) > 11  # a sender's name has at most 11
            self._account = _Account(
                f"{settings.twilio_api_url}/2010-04-01/Accounts/{sid}",
                token,
                basic_auth(sid.encode(), token.encode()),
                {"MessagingServiceSid" if is_service else "From": sender},
            )

    def parse(self, value: str) -> str:
        self._require_account()
        from shared.channels.phone import clean_number

        return clean_number(value, self._settings.sms_region)

    def check(self, notification: Notification) -> None:
        if (length := utf16_length(notification.message)) > TEXT_LIMIT:
            cause = f"is {length} characters long (an emoji counts as two), and an SMS holds {TEXT_LIMIT}"
            raise InvalidInputError.of("message", cause)

    def destination(self, address: str) -> str:
        return self.name

    def secrets(self, address: str) -> Iterable[str]:
        account = self._account
        return [account.authorization.removeprefix("Basic "), account.token] if account else []

    def read_receipt(self, path_and_query: str, headers: Mapping[str, str], body: bytes) -> Receipt:
        if not self._account or not self._settings.public_url:
            raise BadSignatureError("SMS receipts need TIDINGS_TWILIO_AUTH_TOKEN and TIDINGS_PUBLIC_URL")
        signature = {name.lower(): value for name, value in headers.items()}.get("x-twilio-signature", "")
        return read_callback(self._account.token, self._settings.public_url, path_and_query, signature, body)

    async def _send(self, envelope: Envelope) -> Outcome:
        account = self._require_account()
        form = {"To": envelope.address, "Body": envelope.text, **account.sender}
        if public_url := self._settings.public_url:
            # The URL names the contact, as a receipt can arrive before Twilio's id has been stored.
            form["StatusCallback"] = f"{public_url}/receipts/sms/{envelope.key}/{envelope.contact_index}"
        headers = {**FORM, "Authorization": account.authorization}
        url = URL(f"{account.url}/Messages.json")
        reply = await self._pools.providers.request("POST", url, headers, urlencode(form).encode())
        outcome = _outcome(reply)
        # Twilio has also called a number invalid for being the sender's own.
        outcome.dead_contact &= envelope.address != account.sender.get("From")
        return outcome

    async def _verify(self) -> Outcome:
        account = self._require_account()
        headers = {"Authorization": account.authorization}
        reply = await self._pools.providers.request(
            "GET", URL(f"{account.url}.json"), headers, repeatable=True
        )
        match reply.json():
            case {"status": "active"} if reply.ok:
                return Outcome.sent("the account is active")
            case {"status": str(status)} if reply.ok:
                return Outcome.misconfigured(f"the Twilio account is {status}")
        return _failure(reply)

    def _require_account(self) -> _Account:
        if self._account is None:
            settings = "TIDINGS_TWILIO_ACCOUNT_SID, TIDINGS_TWILIO_AUTH_TOKEN and TIDINGS_TWILIO_FROM"
            raise NotConfiguredError(self.name, settings)
        return self._account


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
    if str(number) in DEAD_NUMBER_CODES:
        return Outcome.permanent(reply.describe(cause), dead_contact=True)
    if number in _OPERATORS or reply.status in (401, 403, 404):
        return Outcome.misconfigured(reply.describe(cause))
    if number in _OVER_LIMIT:
        return reply.throttled(cause, default=60)
    if reply.status == 429:
        return reply.throttled(cause, default=1)
    return Outcome.permanent(reply.describe(cause)) if number in _REFUSED else reply.failure(cause)
