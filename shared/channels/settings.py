"""What the settings of every channel and provider account have in common."""

import re
from collections.abc import Callable
from typing import Annotated, ClassVar

from pydantic import AfterValidator, SecretStr

from shared.model.errors import SetupError
from shared.net.urls import parse_url
from shared.settings import PREFIX, NetworkSettings, SigningSettings


def checked_by(check: Callable[[str], object]) -> AfterValidator:
    """Runs `check`, which raises ValueError without quoting its argument, on a secret."""

    def validate(secret: SecretStr) -> SecretStr:
        check(secret.get_secret_value())
        return secret

    return AfterValidator(validate)


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> None:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {expected}")

    return checked_by(check)


def _base_url(text: str) -> str:
    target = parse_url(text)
    if target.userinfo or target.url.query_string:
        raise ValueError("must have no user name, password or query")
    return target.text.rstrip("/")


BaseUrl = Annotated[str, AfterValidator(_base_url)]


def reveal(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""


class ChannelSettings(NetworkSettings, SigningSettings):
    """A channel extends this with what its addresses need, and a provider extends that with its account."""

    #: The fields that are set together, and without which the channel is not configured.
    required: ClassVar[tuple[str, ...]] = ()

    public_url: BaseUrl | None = None

    @property
    def missing(self) -> list[str]:
        return [f"{PREFIX}{field}".upper() for field in self.required if not getattr(self, field)]

    def model_post_init(self, _: object) -> None:
        if self.missing and (given := [field for field in self.required if getattr(self, field)]):
            raise SetupError(f"{PREFIX}{given[0].upper()} is set, so set {' and '.join(self.missing)} too")
