"""The failures that cross layers. Each message is fit to show to a user and holds no secret."""

from collections.abc import Sequence
from typing import NamedTuple


class SetupError(Exception):
    """The installation is wrong; the message says how to fix it."""


class StoreUnavailableError(Exception):
    """PostgreSQL cannot do it for now. The statement may or may not have been committed."""


class StoreFaultError(StoreUnavailableError):
    """PostgreSQL refused a statement because of a bug or its set-up, which waiting will not fix.

    It is a subclass so that whoever survives an outage, and keeps what it holds, does the same here.
    """


class StoreDataError(StoreFaultError):
    """The fault lies in the values, so the same statement may succeed with others."""


class NotRenderedError(StoreUnavailableError):
    """Neither the template nor the data is at fault. As after an outage, the same request may succeed later."""


class BrokerUnavailableError(Exception):
    """RabbitMQ did not answer."""


class MalformedBodyError(Exception):
    """The bytes are not JSON."""


class Fault(NamedTuple):
    field: str
    cause: str

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}" if self.field else self.cause


class InvalidInputError(Exception):
    """Well-formed input that cannot be accepted."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__("; ".join(map(str, faults)))
        self.faults = faults

    @classmethod
    def of(cls, field: str, cause: str) -> InvalidInputError:
        return cls([Fault(field, cause)])


class ConflictError(Exception):
    """The request is sound, but what is stored rules it out."""


class NotFoundError(Exception):
    pass


class OverRateError(Exception):
    def __init__(self, retry_after: float) -> None:
        super().__init__("This client is over its rate limit")
        self.retry_after = retry_after


class LocalLimitError(Exception):
    """This process is out of file descriptors or ports. Nothing was sent, and no try is spent."""
