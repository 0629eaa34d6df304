from typing import NamedTuple

from shared.model.notification import DEFAULT_CLIENT
from shared.model.units import Rate


class Client(NamedTuple):
    name: str = DEFAULT_CLIENT
    rate: Rate | None = None
    callback_url: str | None = None
