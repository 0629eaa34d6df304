"""An HTTP reply, and what its status means where a provider says no more."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from pydantic_core import from_json

from shared.model.outcome import Outcome

_EXCERPT_BYTES = 8192


@dataclass(slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes
    resent: bool = False

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def accepted(self) -> bool:
        """A 2xx, which is a success unless its body names an error. A web page shows that the URL is wrong."""
        return self.ok and not self.text.lower().startswith(("<!doctype html", "<html"))

    @property
    def text(self) -> str:
        return self.body[:_EXCERPT_BYTES].decode(errors="replace").strip()

    def json(self) -> Any:
        """The parsed body, or None. Read it with `match`, which assumes nothing about its shape."""
        try:
            return from_json(self.body)
        except ValueError:
            return None

    def describe(self, cause: str = "") -> str:
        if 300 <= self.status < 400:
            cause = "redirects are not followed"
        cause = cause or self.text
        return f"HTTP {self.status}: {cause}" if cause else f"HTTP {self.status}"

    @property
    def retry_after(self) -> float | None:
        value = self.headers.get("Retry-After", "")
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value)
        except ValueError, OverflowError:
            return None
        return max(seconds, 0.0) if math.isfinite(seconds) else None

    def throttled(
        self, cause: str = "", *, asked: object = None, default: float = 0.0, account_wide: bool = False
    ) -> Outcome:
        """A pause for the seconds that the body `asked` for, or else Retry-After's, or else the default."""
        pause = asked if isinstance(asked, int | float) and 0 <= asked < 1e9 else self.retry_after
        return Outcome.throttled(
            self.describe(cause), default if pause is None else pause, account_wide=account_wide
        )

    def failure(self, cause: str = "") -> Outcome:
        """The outcome of a reply that the provider's code does not know. It is never permanent."""
        is_down = self.status >= 500
        if self.status == 429 or (self.status == 503 and self.retry_after is not None):
            return self.throttled(cause, account_wide=is_down)
        if self.ok and not self.accepted:
            cause = "the reply is a web page, not the provider's; check the URL"
        elif self.ok and not cause:
            return Outcome.unknown(
                self.describe(f"the reply is unreadable, so the outcome is unknown: {self.text}")
            )
        return Outcome.transient(self.describe(cause), account_wide=is_down)
