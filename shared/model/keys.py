"""The keys that rows are found by."""

import hashlib
import os
import re
import time
from datetime import UTC, datetime
from typing import Annotated

#: The annotation gives its type in a statement.
Key = Annotated[str, "uuid"]

BEFORE_ALL_KEYS = "00000000-0000-0000-0000-000000000000"
AFTER_ALL_KEYS = "ffffffff-ffff-ffff-ffff-ffffffffffff"

_KEY = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def new_key() -> str:
    """A version 7 UUID, so that keys sort by time and new index entries stay together."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    stamp, noise = f"{milliseconds:012x}", os.urandom(8).hex()
    return f"{stamp[:8]}-{stamp[8:]}-7{nanoseconds >> 8:03x}-8{noise[:3]}-{noise[4:]}"


def derived_key(moment: datetime, name: str) -> str:
    """The same for the same arguments in any process, and `created_at` gives `moment`."""
    noise = hashlib.blake2b(name.encode(), digest_size=9).hexdigest()
    return f"{first_key_at(moment)[:13]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:]}"


def new_broadcast_key() -> str:
    """Its notifications are numbered in the last 32 bits, so that they are one range in every index."""
    return new_key()[:-8] + "00000000"


def broadcast_keys(key: str) -> tuple[str, str]:
    """From the key of a broadcast or of one of its notifications: the broadcast's, and the last in its range."""
    return key[:-8] + "00000000", key[:-8] + "ffffffff"


def is_key(text: object) -> bool:
    return isinstance(text, str) and _KEY.fullmatch(text) is not None


def created_at(key: str) -> datetime:
    return datetime.fromtimestamp(int(key[:8] + key[9:13], 16) / 1000, UTC)


def first_key_at(moment: datetime) -> str:
    """The lowest key whose `created_at` is not before `moment`."""
    milliseconds = -(-round(moment.timestamp() * 1_000_000) // 1000)
    stamp = f"{max(0, milliseconds):012x}"
    return f"{stamp[:8]}-{stamp[8:]}-0000-0000-000000000000"


def hash_address(channel: str, identity: str) -> str:
    """An address can be too long for an index, may hold a secret, and may have to be erased."""
    return hashlib.blake2b(f"{channel}:{identity}".encode(), digest_size=16).hexdigest()
