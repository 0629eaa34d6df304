"""A JSON POST to any URL, signed as Standard Webhooks says."""

import time
from functools import lru_cache

from shared.channels.settings import ChannelSettings
from shared.channels.url import Webhook
from shared.model import exact_json
from shared.model.keys import created_at
from shared.model.outcome import Outcome
from shared.net.http import Pools
from shared.net.urls import parse_url
from shared.providers.base import Envelope
from shared.providers.http_provider import UrlProvider
from shared.providers.webhook.signing import own_keys, signatures, signing_key


class WebhookSettings(ChannelSettings):
    required = ("secret_key",)


class WebhookProvider(UrlProvider):
    channel_type = Webhook
    settings_type = WebhookSettings

    def __init__(self, settings: WebhookSettings, pools: Pools) -> None:
        super().__init__(settings, pools)
        self._keys = settings.keys
        self._keys_for = lru_cache(maxsize=4096)(self._signing_keys)

    def destination(self, address: str) -> str:
        return parse_url(address).origin

    async def _send(self, envelope: Envelope) -> Outcome:
        target, notification = parse_url(envelope.address), envelope.notification
        event = {
            "type": notification.event or notification.webhook_type or "notification",
            "id": notification.id,
            "timestamp": created_at(envelope.key),
            "subject": notification.subject,
            "message": envelope.text or None,
            "data": notification.data,
        }
        if notification.url:
            event["url"] = notification.url
        body = exact_json.dumps(event)
        delivery_id, now = envelope.delivery_id, str(int(time.time()))
        stored = notification.recipient and notification.recipient.contact("webhook", envelope.address)
        keys = own_keys(stored) if stored else self._keys_for(envelope.client, envelope.address)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": delivery_id,
            "webhook-timestamp": now,
            "webhook-signature": signatures(keys, delivery_id, now, body),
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

    def _signing_keys(self, client: str, url: str) -> list[bytes]:
        urls = (url, parse_url(url).origin)
        return list(dict.fromkeys(signing_key(key, client, each) for each in urls for key in self._keys))
