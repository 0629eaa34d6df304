"""A notification as `tidings status` prints it."""

from typing import Any

from tidings.terminal import aligned, escaped


def describe(notification: dict[str, Any]) -> str:
    lines = [headline(notification)]
    for label, field in (("Error", "error"), ("Next try", "nextTryAt"), ("In dlq as", "deadReason")):
        if notification.get(field):
            lines.append(f"{label}: {escaped(notification[field])}")
    tables = {
        "Contacts": [[_address(contact), contact["status"]] for contact in notification["contacts"]],
        "Attempts": [_attempt(attempt) for attempt in notification["attempts"]] or [["none yet"]],
        "Events": [_event(event) for event in notification.get("events") or ()],
    }
    for title, rows in tables.items():
        if rows:
            lines += ["", title, *(f"  {line}" for line in aligned(rows))]
    return "\n".join(lines)


def headline(notification: dict[str, Any]) -> str:
    return escaped(f"{notification['id']} {notification['status']}")


def _address(contact: dict[str, Any]) -> str:
    return f"{contact['type']}:{contact['value']}"


def _attempt(attempt: dict[str, Any]) -> list[str]:
    took, detail = f"{attempt['durationMs']:.0f} ms", attempt.get("detail") or ""
    return [attempt["at"], _address(attempt["contact"]), attempt["outcome"], took, detail]


def _event(event: dict[str, Any]) -> list[str]:
    facts = (f"{name}={value}" for name, value in event["detail"].items() if value is not None)
    return [event["at"], event["type"], " ".join(facts)]
