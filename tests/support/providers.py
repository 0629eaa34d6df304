"""Loopback stand-ins for the providers that speak HTTP.

    with TelegramStandIn() as telegram:
        ...  # start Tidings with telegram.settings, and send to telegram.contact
        assert telegram.texts == ["Hello"]

Each refuses a call with the wrong path or credentials, as its provider would.
"""

import asyncio
import hmac
import json
from base64 import b64encode
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jwt
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.loopback import LoopbackServer

SECRET = "s3cr3t-0f-the-stand-in"
HANG = "hang"


class Answer(NamedTuple):
    status: int
    body: Any = ""  # text, bytes, or anything else as JSON
    headers: dict | None = None

    @property
    def content(self):
        if isinstance(self.body, bytes):
            return self.body
        return (self.body if isinstance(self.body, str) else json.dumps(self.body)).encode()


class StandIn(LoopbackServer):
    """`script` holds the next answers: an Answer, HANG, or None for success.

    `calls` holds every attempt to send, and `accepted` those that succeeded. Without `with`, no server runs
    and `answer` can serve a mock.
    """

    channel: str
    path: str
    authorization = None
    provider_id = None
    url = "https://stand-in.test"

    # How the provider says each thing, for the contract suite. None if it has no way to.
    permanent = wrong_credentials = failure_behind_200 = None
    throttled = Answer(429, "", {"Retry-After": "7"})

    def __init__(self):
        self.script, self.calls, self.accepted = [], [], []

    @property
    def settings(self):
        return {}

    @property
    def value(self):
        return self.url + self.path

    @property
    def contact(self):
        return {"type": self.channel, "value": self.value}

    @property
    def texts(self):
        return [self.text_of(call) for call in list(self.accepted)]

    def text_of(self, call):
        raise NotImplementedError

    def success(self, call):
        raise NotImplementedError

    def side_answer(self, call):
        """Answers a call that sends nothing, such as a login."""

    def answer(self, call):
        if side_answer := self.side_answer(call):
            return side_answer
        self.calls.append(call)
        if self.script and (scripted := self.script.pop(0)):
            return scripted
        if call.path.partition("?")[0] != self.path.partition("?")[0]:
            return Answer(404, "no such path")
        if call.headers.get("authorization") != self.authorization:
            return Answer(401, "wrong credentials")
        self.accepted.append(call)
        return self.success(call)

    async def respond(self, call):
        answer = self.answer(call)
        if answer == HANG:
            await asyncio.Event().wait()
        return web.Response(status=answer.status, body=answer.content, headers=answer.headers)


class WebhookStandIn(StandIn):
    channel, path = "webhook", f"/hooks/{SECRET}"
    permanent = Answer(410)

    @property
    def settings(self):
        return {"secret_key": "the-root-of-signatures"}

    def text_of(self, call):
        return call.json["message"]

    def success(self, call):
        return Answer(204)


class TelegramStandIn(StandIn):
    channel, path, value, provider_id = "telegram", f"/bot123:{SECRET}/sendMessage", "4242424242", "77"
    permanent = Answer(403, {"ok": False, "description": "Forbidden: bot was blocked by the user"})
    wrong_credentials = Answer(401, {"ok": False, "description": "Unauthorized"})
    failure_behind_200 = Answer(200, {"ok": False, "error_code": 400, "description": "chat not found"})

    @property
    def settings(self):
        return {"telegram_token": f"123:{SECRET}", "telegram_api_url": self.url}

    def text_of(self, call):
        return call.json["text"]

    def success(self, call):
        return Answer(200, {"ok": True, "result": {"message_id": 77, "text": self.text_of(call)}})

    def side_answer(self, call):
        if call.path == f"/bot123:{SECRET}/getMe" and not self.script:
            return Answer(200, {"ok": True, "result": {"id": 123, "username": "shop_bot"}})
        return None


class SlackStandIn(StandIn):
    channel, path, value, provider_id = "slack", "/api/chat.postMessage", "C0123ABCD", "1700000000.000100"
    authorization = f"Bearer xoxb-{SECRET}"
    permanent = Answer(200, {"ok": False, "error": "is_archived"})
    wrong_credentials = Answer(200, {"ok": False, "error": "invalid_auth"})
    failure_behind_200 = Answer(200, {"ok": False, "error": "never_heard_of"})

    @property
    def settings(self):
        return {"slack_token": f"xoxb-{SECRET}", "slack_api_url": f"{self.url}/api"}

    def text_of(self, call):
        return call.json["text"]

    def success(self, call):
        return Answer(200, {"ok": True, "channel": call.json["channel"], "ts": self.provider_id})

    def side_answer(self, call):
        if (call.path, call.headers["authorization"]) == ("/api/auth.test", self.authorization):
            return None if self.script else Answer(200, {"ok": True})
        return None


class SlackWebhookStandIn(StandIn):
    channel, path = "slack", f"/services/T01/B01/{SECRET}"
    permanent = Answer(404, "no_service")
    failure_behind_200 = Answer(200, "no_text")

    def text_of(self, call):
        return call.json["text"]

    def success(self, call):
        return Answer(200, "ok")


class DiscordStandIn(StandIn):
    channel, path, provider_id = "discord", f"/api/webhooks/123/{SECRET}", "1122334455"
    permanent = Answer(404, {"code": 10015, "message": "Unknown Webhook"})
    failure_behind_200 = Answer(200, {"code": 50006, "message": "Cannot send an empty message"})

    def text_of(self, call):
        return call.json["content"]

    def success(self, call):
        return Answer(200, {"id": self.provider_id}) if "wait=true" in call.path else Answer(204)


class TeamsStandIn(StandIn):
    channel, path = "teams", f"/workflows/1/invoke?sp=%2Ftriggers%2Fmanual%2Frun&sig={SECRET}"
    permanent = Answer(404, {"error": {"code": "WorkflowNotFound"}})
    failure_behind_200 = Answer(200, {"error": {"code": "ActionFailed"}})

    def text_of(self, call):
        return call.json["attachments"][0]["content"]["body"][0]["inlines"][0]["text"]

    def success(self, call):
        return Answer(202)


class TwilioStandIn(StandIn):
    channel, path, value, provider_id = "sms", "/2010-04-01/Accounts/AC1/Messages.json", "+14155552671", "SM1"
    authorization = "Basic " + b64encode(f"AC1:{SECRET}".encode()).decode()
    permanent = Answer(400, {"code": 21211, "message": "Invalid 'To' Phone Number"})
    wrong_credentials = Answer(401, {"code": 20003, "message": "Authenticate"})
    failure_behind_200 = Answer(201, {"sid": "SM1", "status": "failed", "error_code": 30008})

    @property
    def settings(self):
        return {
            "twilio_account_sid": "AC1",
            "twilio_auth_token": SECRET,
            "twilio_from": "+14155550100",
            "twilio_api_url": self.url,
        }

    def text_of(self, call):
        return call.form["Body"]

    def success(self, call):
        return Answer(201, {"sid": self.provider_id, "status": "queued", "error_code": None})

    def side_answer(self, call):
        if (call.path, call.headers["authorization"]) == (
            "/2010-04-01/Accounts/AC1.json",
            self.authorization,
        ):
            return None if self.script else Answer(200, {"sid": "AC1", "status": "active"})
        return None

    @staticmethod
    def callback(url, **fields):
        """The headers and body of a signed status callback to `url`."""
        signed = url + "".join(name + value for name, value in sorted(fields.items()))
        signature = b64encode(hmac.digest(SECRET.encode(), signed.encode(), "sha1")).decode()
        headers = {"X-Twilio-Signature": signature, "Content-Type": "application/x-www-form-urlencoded"}
        return headers, urlencode(fields).encode()


@cache
def _google_key():
    return rsa.generate_private_key(65537, 2048)


class FcmStandIn(StandIn):
    """`login_script` holds the next answers of the token endpoint; `logins` counts the tokens given out."""

    channel, path, value = "push", "/v1/projects/shop/messages:send", "device-1:APA91b_registration"
    provider_id = "projects/shop/messages/1"
    permanent = Answer(400, {"error": {"message": "The registration token is not valid"}})
    wrong_credentials = Answer(403, {"error": {"message": "Permission denied"}})
    failure_behind_200 = Answer(200, {"error": {"message": "Internal"}})

    def __init__(self):
        super().__init__()
        self.logins, self.login_script = 0, []

    @property
    def authorization(self):
        return f"Bearer {SECRET}{'.' * (self.logins - 1)}"

    @property
    def settings(self):
        pem = _google_key().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {
            "project_id": "shop",
            "client_email": "tidings@shop.example",
            "private_key": pem.decode(),
            "token_uri": f"{self.url}/token",
        }
        return {"fcm_credentials": json.dumps(account), "fcm_api_url": self.url}

    def text_of(self, call):
        return call.json["message"]["notification"]["body"]

    def success(self, call):
        return Answer(200, {"name": self.provider_id})

    def side_answer(self, call):
        if call.path != "/token":
            checking = call.json.get("validate_only") and not self.script
            return self.success(call) if checking else None
        if self.login_script:
            return self.login_script.pop(0)
        claims = jwt.decode(
            call.form["assertion"],
            jwt.Key.load(_google_key().public_key(), "RS256"),
            ["RS256"],
            audience=f"{self.url}/token",
            issuer="tidings@shop.example",
        )
        assert claims["scope"].endswith("/auth/firebase.messaging")
        self.logins += 1
        return Answer(200, {"access_token": self.authorization.removeprefix("Bearer "), "expires_in": 3599})


class BitrixStandIn(StandIn):
    channel, path, value, provider_id = "bitrix", f"/rest/1/{SECRET}/im.notify.system.add", "424242", "55"
    permanent = Answer(400, {"error": "USER_ID_EMPTY"})
    wrong_credentials = Answer(401, {"error": "NO_AUTH_FOUND"})
    failure_behind_200 = Answer(200, {"result": False})

    @property
    def settings(self):
        return {"bitrix_webhook_url": f"{self.url}/rest/1/{SECRET}/"}

    def text_of(self, call):
        return call.json["MESSAGE"]

    def success(self, call):
        return Answer(200, {"result": 55})

    def side_answer(self, call):
        if call.path == f"/rest/1/{SECRET}/scope" and not self.script:
            return Answer(200, {"result": ["im"]})
        return None


class AppriseStandIn(StandIn):
    """The far end of Apprise's json:// service."""

    channel, path, value = "apprise", f"/{SECRET}", "ops"
    wrong_credentials = Answer(401)

    @property
    def settings(self):
        return {"apprise_targets": f"ops={self.url.replace('http', 'json')}{self.path}?rto=2"}

    def text_of(self, call):
        return call.json["message"]

    def success(self, call):
        return Answer(200)


STAND_INS = tuple(StandIn.__subclasses__())
