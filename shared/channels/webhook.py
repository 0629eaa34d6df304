"""A JSON POST to any URL, signed as Standard Webhooks says."""

from datetime import UTC, datetime
from functools import lru_cache

from pydantic import SecretStr
from pydantic_core import to_json
from standardwebhooks import Webhook as Signer

from shared.channels.base import Envelope, NotConfiguredError
from shared.channels.http import Pools
from shared.channels.http_channel import UrlChannel
from shared.channels.signing import webhook_secret
from shared.channels.urls import parse_url
from shared.model.keys import created_at
from shared.model.outcome import Outcome
from shared.settings import Section, load


class WebhookSettings(Section):
    secret_key: SecretStr | None = None


class Webhook(UrlChannel):
    name = "webhook"

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        self._secret_key = load(WebhookSettings).secret_key
        self._signer = lru_cache(maxsize=4096)(self._new_signer)

    def parse(self, value: str) -> str:
        self._require_key()
        return self._clean_url(value)

    def destination(self, address: str) -> str:
        return parse_url(address).origin

    async def _send(self, envelope: Envelope) -> Outcome:
        target, notification = parse_url(envelope.address), envelope.notification
        event = {
            "type": "notification",
            "id": notification.id,
            "timestamp": created_at(envelope.key),
            "subject": notification.subject,
            "message": envelope.text,
            "data": notification.data,
        }
        body = to_json(event, inf_nan_mode="null")
        delivery_id, now = envelope.delivery_id, datetime.now(UTC)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": delivery_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer(envelope.client, target.origin).sign(delivery_id, now, body),
        }
        if target.authorization:
            headers["Authorization"] = target.authorization
        reply = await self._pools.guarded.request(
            "POST", target.url, headers, body, repeatable=True, body_wait=0.5
        )
        if reply.ok:
            note = ", on a new connection after a kept-alive one closed" if reply.resent else ""
            return Outcome.sent(f"HTTP {reply.status}{note}")
        if reply.status == 410:
            return Outcome.permanent(reply.describe(), dead_contact=True)
        return reply.failure()

    def _new_signer(self, client: str, origin: str) -> Signer:
        return Signer(webhook_secret(self._require_key().get_secret_value(), client, origin))

    def _require_key(self) -> SecretStr:
        if self._secret_key is None:
            raise NotConfiguredError(self.name, "TIDINGS_SECRET_KEY")
        return self._secret_key
