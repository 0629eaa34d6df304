"""The process's limit on open files, and how it is shared.

Half is for provider calls in progress, an eighth each for idle HTTP and idle SMTP connections, and the rest for
the database, the broker, name look-ups and the gateway's callers.
"""

import errno
import os
import resource
import socket
from contextlib import suppress

from shared.model.errors import LocalLimitError

_MOST = 65_536
_MOST_ON_MACOS = 10_240  # OPEN_MAX; it refuses more, whatever the hard limit says
_EXHAUSTED = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.EADDRNOTAVAIL}


def raise_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for most in (_MOST, _MOST_ON_MACOS):
        if (wanted := _capped(hard, most)) > _limit():
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def socket_budget() -> int:
    """The sockets that provider calls in progress may hold."""
    return _limit() // 2


def idle_budget() -> int:
    return _limit() // 8


def raise_if_exhausted(error: BaseException | None, *, ipv6: bool = False) -> None:
    """Raises LocalLimitError if a connection failed because this process could not get a socket."""
    number = error.errno if isinstance(error, OSError) else None
    if number and number not in _EXHAUSTED:
        # A look-up that cannot open a socket or a file reports an unknown name, or any other error.
        try:
            socket.socket().close()
        except OSError as second_error:
            number = second_error.errno
    # A host without IPv6 gives EADDRNOTAVAIL too, and waiting does not fix that.
    if number in _EXHAUSTED and not (ipv6 and number == errno.EADDRNOTAVAIL):
        raise LocalLimitError(f"cannot open a connection: {os.strerror(number)}") from None


def _limit() -> int:
    return _capped(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _MOST)


def _capped(limit: int, most: int) -> int:
    return most if limit == resource.RLIM_INFINITY else min(limit, most)
