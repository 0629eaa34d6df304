"""Which errors are one kind of failure."""

from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from shared.model.keys import new_key

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
# The first webhook failed earlier, and the contact $3 last.
OLD_ROWS = """
WITH stored AS (
    INSERT INTO notifications (key, client, id, lane, digests, body)
    VALUES ($1::uuid, 'default', $1, 'default', '{}', $2)
), state AS (
    INSERT INTO states (key, try_number, retry_count, claims, priority, calls_back, status, phase, channel)
    VALUES ($1, 2, 2, 3, 1, false, $5::text, 'done', $4::text)
), calls AS (
    INSERT INTO attempts VALUES
        ($1, 1, 1, 0, 1, 0, 0, now() - interval '1 h', 'webhook', 'permanent', 'HTTP 410', NULL, 1),
        ($1, 3, $3, 0, 1, 0, 2, now(), $4, 'transient', 'HTTP 503: at 10:15', NULL, 1)
)
INSERT INTO dead_letters (id, key, reason, lane, channel, error)
SELECT $1, $1, 'retries-exhausted', 'default', $4, 'HTTP 503: at 10:15' WHERE $5 = 'failed'
"""

KINDS = {
    "": [None, ""],
    "HTTP 503": [
        "HTTP 503",
        "HTTP 503: down since 2026-03-01T10:15:00Z",
        "HTTP 503: Tue, 3 Mar 2026 10:15:00 GMT attempt 7 by xKqPzWvB",
        'HTTP 503: {"error":"busy","requestId":"abcdef"}',
        "HTTP 503: <!DOCTYPE html><html><title>Back soon</title>",
    ],
    "HTTP 502": ["HTTP 502: Bad Gateway"],
    "HTTP 404": [
        "HTTP 404",
        "HTTP 404: <html><body>Nothing at /a</body></html>",
        "HTTP 404: <!doctype html><p>Ray aBcDeF",
        'HTTP 404: {"path":"/b","at":"now"}',
    ],
    "HTTP 400: Bad Request: chat not found": ["HTTP 400: Bad Request: chat not found"],
    "HTTP 400: Bad Request: message is too long": [
        "HTTP 400: Bad Request: message is too long",
        'HTTP 400: {"timestamp":17,"error":"Bad Request","trace":"qwerty","message":"message is too long"}',
    ],
    "HTTP 400: invalid_signature": [
        'HTTP 400: {"error": "invalid_signature", "got": "Hello Ana"}',
        'HTTP 400: {"errors": ["invalid_signature"]}',
    ],
    "HTTP 403: denied on *": [
        "HTTP 403: denied on Mon, 2 Feb 2026 09:00:00 GMT",
        "HTTP 403: denied on Saturday, March 14, 2026 9:00 PM, request id: xKqPzWvB",
        "HTTP 403: denied on 1772360100.5 ref=abcdef",
    ],
    "HTTP 401: locked for *": ["HTTP 401: locked for 1 minute", "HTTP 401: locked for 30 seconds"],
    "HTTP 400: connection refused": ["HTTP 400: connection refused"],
    "HTTP 400: The number * is not valid (Twilio error *)": [
        "HTTP 400: The number +15550001 is not valid (Twilio error 21211)",
        "HTTP 400: The number +4477 is not valid (Twilio error 21211)",
    ],
    "HTTP 200: channel_not_found": ["HTTP 200: channel_not_found"],
    "HTTP 200: is_archived": ["HTTP 200: is_archived"],
    "HTTP 200: the reply is unreadable, so the outcome is unknown": [
        f"HTTP 200: the reply is unreadable, so the outcome is unknown: {body}"
        for body in ("one", "two", "<html>three")
    ],
    "451 4.3.0": [
        "451 4.3.0 Try again in 5 s (at DATA)",
        "451 4.3.0 Queue file AbCdEf at Tue Mar  3 10:15:00 2026 (at DATA)",
    ],
    "451 4.7.1": ["451 4.7.1 Greylisted (at RCPT TO)"],
    "421 Too busy, * (at connect)": [f"421 Too busy, id={each} (at connect)" for each in ("abc", "1q-Zx")],
    "550 5.1.1 * User unknown * (at RCPT TO)": [
        "550 5.1.1 <a@example.com>: User unknown a6f-ab12sor3.4 (at RCPT TO)",
        "550 5.1.1 <b@example.org>: User unknown [mx7.example.net 2026-03-01T10:15:00Z] (at RCPT TO)",
    ],
    "550 5.7.1 * User unknown * (at RCPT TO)": ["550 5.7.1 <a@example.com>: User unknown 17 (at RCPT TO)"],
    "550 5.7.1 Spam (at DATA)": ["550 5.7.1 Spam (at DATA)"],
    "cannot connect to * Connection refused": ["cannot connect to 127.0.0.1:81: Connection refused"],
    "the destination held this try back for *": [
        "the destination held this try back for 1h",
        "the destination held this try back for 1h; last reply: HTTP 429: wait",
    ],
    "contacts[*].value: is empty": ["contacts[0].value: is empty", "contacts[12].value: is empty"],
    "[erased]": ["[erased]"],
}


async def test_what_varies_within_a_kind_is_left_out(database):
    expected = {error: kind for kind, errors in KINDS.items() for error in errors}
    found = await database.fetch(
        "SELECT error, failure_kind(error) FROM unnest($1::text[]) error", list(expected)
    )
    assert dict(found) == expected


@settings(max_examples=30)
@given(
    st.sampled_from(["", "HTTP 400: ", "HTTP 400: {", "HTTP 503: ", "550 5.1.1 ", "451 "]),
    st.text(st.characters(codec="utf-8", exclude_characters="\x00"), max_size=400),
)
def test_any_error_has_a_short_kind_that_keeps_its_codes(migrated, codes, text):
    [(kind,)] = migrated.sql("SELECT failure_kind($1)", codes + text)
    assert (len(kind) <= 160, kind.startswith(codes.rstrip(": {"))) == (True, True)


def test_older_dead_letters_get_their_destination_and_cause(new_system):
    system = new_system(migrated=False)
    alembic = ["-c", str(PYPROJECT), "upgrade"]
    assert system.cli(*alembic, "0001", module="alembic").returncode == 0
    body = (
        r'{"id":"\"value\":\"https://no.example/","contacts":[{"type":"email","value":"a@example.com"},'
        r'{"type":"webhook","value":"https://first.example/a"},'
        r'{"type":"webhook","value":"http://user:pw@[::1]:8443/T0KEN?to=b@example.com"},'
        r'{"type":"slack","value":"C0123"}],"message":"Hi","data":{"value":"\u0000"}}'
    )
    expected = {}
    for contact, channel, status, destination in [
        (0, "email", "failed", None),
        (1, "webhook", "failed", "https://first.example"),
        (2, "webhook", "failed", "http://[::1]:8443"),
        (3, "slack", "failed", None),
        (2, "webhook", "retrying", "http://[::1]:8443"),
    ]:
        expected[key := new_key()] = destination
        system.sql(OLD_ROWS, key, body, contact, channel, status)
    system.migrate()
    found = system.sql(
        "SELECT key::text, destination, cause FROM dead_letters"
        " UNION ALL SELECT key::text, destination, 'HTTP 503' FROM states WHERE status = 'retrying'"
    )
    assert {key: (destination, cause) for key, destination, cause in found} == {
        key: (destination, "HTTP 503") for key, destination in expected.items()
    }
