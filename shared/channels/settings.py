"""Checks that the channels' settings share."""

from collections.abc import Callable

from pydantic import AfterValidator, SecretStr

from shared.model.errors import SetupError
from shared.settings import PREFIX, Section


def checked_by(check: Callable[[str], object]) -> AfterValidator:
    """Runs `check`, which raises ValueError without quoting its argument, on a secret."""

    def validate(secret: SecretStr) -> SecretStr:
        check(secret.get_secret_value())
        return secret

    return AfterValidator(validate)


def require_together(settings: Section, *fields: str) -> None:
    present = [f"{PREFIX}{field}".upper() for field in fields if getattr(settings, field)]
    absent = [f"{PREFIX}{field}".upper() for field in fields if not getattr(settings, field)]
    if present and absent:
        raise SetupError(f"{present[0]} is set, so set {' and '.join(absent)} too")
