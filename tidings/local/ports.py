"""Loopback ports that stay ours while their server is down."""

import random
import socket
import weakref

from shared.model.errors import SetupError

LOOPBACK = "127.0.0.1"
# Below every system's ephemeral range, so that no outgoing connection is given one of these.
_CANDIDATES = range(16_000, 32_000)


class Port:
    """A TCP port, reserved against other Tidings processes by holding the UDP port of the same number.

    Unlike a lock file, that works across users and ends with the process.
    """

    def __init__(self, preferred: int | None = None) -> None:
        for number in filter(None, [preferred, *random.SystemRandom().sample(_CANDIDATES, 200)]):
            reservation = socket.socket(type=socket.SOCK_DGRAM)
            try:
                reservation.bind((LOOPBACK, number))
                socket.create_server((LOOPBACK, number)).close()
            except OSError:
                reservation.close()
                continue
            self.number = number
            self.release = weakref.finalize(self, reservation.close)
            return
        raise SetupError(f"no port from {_CANDIDATES[0]} to {_CANDIDATES[-1]} is free on {LOOPBACK}")


def first_reply(port: int, request: bytes = b"") -> bytes:
    """What the server there says first; nothing if it does not answer."""
    try:
        with socket.create_connection((LOOPBACK, port), timeout=1) as connection:
            connection.sendall(request)
            return connection.recv(4096)
    except OSError:
        return b""


def answers_ok(port: int, path: str) -> bool:
    return first_reply(port, f"GET {path} HTTP/1.0\r\n\r\n".encode()).split()[1:2] == [b"200"]
