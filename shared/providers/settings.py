"""Checks that the channels' settings share."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from shared.model.errors import SetupError
from shared.net.urls import parse_url
from shared.settings import PREFIX, Section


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


def require_together(settings: Section, *fields: str) -> None:
    present = [f"{PREFIX}{field}".upper() for field in fields if getattr(settings, field)]
    absent = [f"{PREFIX}{field}".upper() for field in fields if not getattr(settings, field)]
    if present and absent:
        raise SetupError(f"{present[0]} is set, so set {' and '.join(absent)} too")
