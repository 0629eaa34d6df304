"""Classifies errors: an outage, a set-up fault that the operator must fix, or a bug."""

import asyncio
import ssl
import time
import traceback

from aiormq import exceptions as amqp
from pamqp.commands import Connection

from shared.model.errors import BrokerUnavailableError, SetupError
from shared.telemetry.logs import Logger

_LOGIN_REMEDY = "check TIDINGS_AMQP_URL's user and password, and write a % in them as %25"
_VHOST_REMEDY = (
    "check the virtual host in TIDINGS_AMQP_URL, and its user's permissions (`rabbitmqctl set_permissions`)"
)
_PERMISSION_REMEDY = (
    "give the user in TIDINGS_AMQP_URL configure, write and read permissions (`rabbitmqctl set_permissions`)"
)
#: RabbitMQ closes the connection with these when the client has broken the protocol.
_CLIENT_FAULTS = (
    amqp.ConnectionChannelError,
    amqp.ConnectionCommandInvalid,
    amqp.ConnectionFrameError,
    amqp.ConnectionNotImplemented,
    amqp.ConnectionSyntaxError,
    amqp.ConnectionUnexpectedFrame,
)
_REPEAT_BUG_AFTER = 60.0

# Otherwise aiormq takes the refusal of a virtual host for an invalid frame, and drops the broker's reason.
Connection.Open.valid_responses.append(Connection.Close.name)


class BrokerRefusedError(SetupError, BrokerUnavailableError):
    """It is fixed on the broker, so a command stops with the remedy, and a service starts and waits."""


def classify(error: BaseException) -> SetupError | BrokerUnavailableError | None:
    """The failure in words that are fit to show, or None for a bug, whose text may quote a message or a secret."""
    match error:
        case SetupError() | BrokerUnavailableError():
            return error
        case amqp.ProbableAuthenticationError():
            return SetupError(f"RabbitMQ refused the login; {_LOGIN_REMEDY}")
        case amqp.AuthenticationError():
            return SetupError(f"RabbitMQ takes only {error.args[0]} logins; check `auth` in TIDINGS_AMQP_URL")
        # The same code, 530, also reports a connection limit, which passes.
        case amqp.ConnectionClosed(args=(530, str(reason))) if "connection limit" not in reason:
            return SetupError(f"RabbitMQ: {reason}; {_VHOST_REMEDY}")
        case amqp.ChannelAccessRefused():
            return BrokerRefusedError(f"RabbitMQ: {error}; {_PERMISSION_REMEDY}")
        case amqp.ChannelNotFoundEntity():
            return BrokerRefusedError(f"RabbitMQ: {error}; run `tidings migrate`")
        case amqp.ChannelPreconditionFailed() | amqp.ChannelLockedResource():
            return BrokerRefusedError(f"RabbitMQ: {error}")
        case amqp.AMQPConnectionError(__cause__=ssl.SSLCertVerificationError(verify_message=reason)):
            return BrokerRefusedError(
                f"RabbitMQ's certificate is not trusted ({reason}); check the host and `cafile` in TIDINGS_AMQP_URL"
            )
        case amqp.ProtocolSyntaxError():
            return BrokerRefusedError("the reply is not AMQP 0-9-1; check the port in TIDINGS_AMQP_URL")
        case TimeoutError():
            return BrokerUnavailableError("RabbitMQ did not answer in time")
        case OSError() | amqp.ChannelClosed() if not isinstance(error, _CLIENT_FAULTS):
            return BrokerUnavailableError(f"RabbitMQ is unavailable: {str(error) or type(error).__name__}")
    if _means_closed(error):
        return BrokerUnavailableError("RabbitMQ is unavailable: the connection was closed")
    return None


def _means_closed(error: BaseException) -> bool:
    """aiormq, aio-pika and uvloop have no one type for the use of a connection that has closed."""
    if type(error) is RuntimeError:
        return str(error).endswith((" closed", "Connection was not opened"))
    if type(error) is Exception:
        return not error.args
    return isinstance(error, amqp.ChannelInvalidStateError | StopAsyncIteration | asyncio.CancelledError)


def is_own_cancellation() -> bool:
    """aiormq also raises CancelledError in whoever was waiting on a channel that closed."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0


def unexpected(error: BaseException) -> BrokerUnavailableError:
    return BrokerUnavailableError(f"a bug in Tidings' use of RabbitMQ ({type(error).__name__}); see the log")


class BugLog:
    """Logs each bug with its stack, and then once a minute, since what failed is tried again and again."""

    def __init__(self, log: Logger, message: str, **fields: str) -> None:
        self._log, self._message, self._fields = log, message, fields
        self._logged_at: dict[tuple[object, ...], float] = {}

    def report(self, error: BaseException) -> None:
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        bug, now = (type(error), frame.f_code, line), time.monotonic()
        if bug not in self._logged_at or now - self._logged_at[bug] > _REPEAT_BUG_AFTER:
            self._logged_at[bug] = now
            self._log.error(self._message, exc_info=error, **self._fields)
