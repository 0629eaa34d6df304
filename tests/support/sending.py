import socket
from contextlib import contextmanager

from shared.model.keys import new_key
from shared.model.notification import Notification
from shared.providers.base import Envelope


def notification(message="Hello", **fields):
    return Notification(id="n-1", contacts=[{"type": "any", "value": "any"}], message=message, **fields)


def envelopes(provider, value, message="Hello", *, contact_index=0, client="default", **fields):
    channel = provider.channel
    content, key, address = notification(message, **fields), new_key(), channel.parse(value)
    channel.check(content)
    return [
        Envelope(key, client, content, contact_index, address, text, part)
        for part, text in enumerate(channel.parts(content))
    ]


async def send(provider, value, message="Hello", **fields):
    (envelope,) = envelopes(provider, value, message, **fields)
    return await provider.send(envelope)


@contextmanager
def unanswered_port(*, listening):
    """A loopback port that refuses connections, or takes them and says nothing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        yield held.getsockname()[1]


def meaning(outcome):
    return "dead" if outcome.dead_contact else "operator" if outcome.bad_credentials else outcome.result
