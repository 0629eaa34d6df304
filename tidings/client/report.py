"""A notification as `tidings status` prints it."""

from collections.abc import Iterator
from typing import Any

from tidings.terminal import aligned, inert


def describe(notification: dict[str, Any]) -> Iterator[str]:
    yield headline(notification)
    for label, field in (("Error", "error"), ("Next try", "nextTryAt"), ("In dlq as", "deadReason")):
        if notification.get(field):
            yield f"{label}: {inert(notification[field])}"
    yield "\nContacts"
    yield from _columns([[_address(contact), contact["status"]] for contact in notification["contacts"]])
    yield "\nAttempts"
    yield from _columns([_attempt(attempt) for attempt in notification["attempts"]] or [["none yet"]])
    if events := notification.get("events"):
        yield "\nEvents"
        yield from _columns([_event(event) for event in events])


def headline(notification: dict[str, Any]) -> str:
    return inert(f"{notification['id']} {notification['status']}")


def _address(contact: dict[str, Any]) -> str:
    return f"{contact['type']}:{contact['value']}"


def _attempt(attempt: dict[str, Any]) -> list[str]:
    took = f"{attempt['durationMs']:.0f} ms"
    return [
        attempt["at"],
        _address(attempt["contact"]),
        attempt["outcome"],
        took,
        attempt.get("detail") or "",
    ]


def _event(event: dict[str, Any]) -> list[str]:
    facts = (f"{name}={value}" for name, value in event["detail"].items() if value is not None)
    return [event["at"], event["type"], " ".join(facts)]


def _columns(rows: list[list[str]]) -> Iterator[str]:
    return (f"  {line}" for line in aligned(rows))
