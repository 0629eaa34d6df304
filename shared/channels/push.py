"""Push notifications to a device that is registered with Firebase Cloud Messaging."""

import re
from collections.abc import Iterable

from shared.channels.base import Channel
from shared.model import exact_json
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification

PAYLOAD_LIMIT = 4096
_TOKEN = re.compile(r"[A-Za-z0-9_:.-]*[A-Za-z0-9_-]")
_RESERVED_KEY = re.compile(r"from|message_type|gcm|gcm\..*|google.*", re.DOTALL)


class Push(Channel):
    name = "push"
    is_device = True

    def _parse(self, value: str) -> str:
        if not _TOKEN.fullmatch(value):
            raise ValueError("must be an FCM registration token, or fid: and a Firebase installation id")
        return value

    def check(self, notification: Notification) -> None:
        data = data_of(notification)
        refuse_reserved_keys(data, "data")
        pairs = (*alert_of(notification).items(), *data.items())
        if (size := sum(len(f"{key}{value}".encode()) for key, value in pairs)) > PAYLOAD_LIMIT:
            cause = f"with subject and data it is {size} bytes long, and a push holds {PAYLOAD_LIMIT}"
            raise InvalidInputError.of("message", cause)


def refuse_reserved_keys(keys: Iterable[str], field: str) -> None:
    if reserved := next(filter(_RESERVED_KEY.fullmatch, keys), None):
        raise InvalidInputError.of(field, f"FCM reserves the key {reserved[:50]!r}")


def alert_of(notification: Notification) -> dict[str, str]:
    title = {"title": notification.subject} if notification.subject else {}
    return {**title, "body": notification.message}


def data_of(notification: Notification) -> dict[str, str]:
    """FCM takes only strings, so any other value goes as its JSON."""
    data = {
        key: value if isinstance(value, str) else exact_json.dumps(value).decode()
        for key, value in (notification.data or {}).items()
        if notification.push_data is None or key in notification.push_data
    }
    return data | {"url": notification.url} if notification.url else data
