"""W3C trace context, carried from the caller through the row and every queue message."""

import re

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def read_traceparent(header: object) -> str | None:
    return header if isinstance(header, str) and _TRACEPARENT.fullmatch(header) else None


def traceparent_of(key: str, stored: str | None) -> str:
    """The caller's context, or else an unsampled one made from the row's key."""
    if stored:
        return stored
    digits = key.replace("-", "")
    return f"00-{digits}-{digits[16:]}-00"


def log_fields(key: str, stored: str | None) -> dict[str, str]:
    _, trace_id, span_id, _ = traceparent_of(key, stored).split("-")
    return {"key": key, "traceId": trace_id, "spanId": span_id}
