"""The token in an unsubscribe link. It is signed, so nothing is stored until somebody uses it."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer


class OptOut(NamedTuple):
    client: str
    category: str
    address: str


def unsubscribe_token(keys: Sequence[str], opt_out: OptOut) -> str:
    """Signed with the first key. It never expires, since people act on old email."""
    return _serializer(keys[0]).dumps(opt_out)


def read_unsubscribe_token(keys: Sequence[str], token: str) -> OptOut | None:
    """None unless one of the keys signed it."""
    for key in keys:
        try:
            return OptOut(*_serializer(key).loads(token))
        except BadData:
            continue
    return None


def _serializer(key: str) -> URLSafeSerializer:
    return URLSafeSerializer(key, salt="tidings.unsubscribe", signer_kwargs={"digest_method": sha256})
