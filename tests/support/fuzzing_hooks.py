"""Loaded by schemathesis: whatever it generates, the only recipient is a mailbox on the test's own SMTP server."""

import schemathesis

ADDRESS = "fuzzed@example.com"


def _folded(name):
    return "".join(filter(str.isalpha, str(name))).lower()


def pinned(value):
    if isinstance(value, list):
        return list(map(pinned, value))
    if not isinstance(value, dict):
        return value
    pins = {
        "contacts": [{"type": "email", "value": ADDRESS}],
        "contact": f"email:{ADDRESS}",
        "to": f"email:{ADDRESS}",
        "type": "email",
    }
    return {
        name: pins.get(_folded(name)) or (ADDRESS if _folded(name) == "value" else pinned(item))
        for name, item in value.items()
        if _folded(name) != "callbackurl"
    }


@schemathesis.hook
def before_call(context, case, **options):
    case.query = pinned(case.query) if isinstance(case.query, dict) else {}
    # Raw bytes could hold contacts that `pinned` cannot see.
    case.body = b"\xff not JSON" if isinstance(case.body, bytes) else pinned(case.body)
