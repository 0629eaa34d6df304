import contextlib
import json
from base64 import encodebytes
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.model import request
from shared.model.errors import InvalidInputError, MalformedBodyError, SetupError
from shared.model.fields import printable
from shared.model.intake import decode_json, read_notification
from shared.model.keys import created_at, first_key_at, is_key, new_key
from shared.model.moments import parse_moment
from shared.model.notification import Notification
from shared.model.units import Rate, format_duration, parse_duration, parse_rate
from shared.settings import BrokerSettings, DeliverySettings, load

ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=12)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=6,
)
VALID = {"contacts": [{"type": "email", "value": "a@example.com"}], "message": "Hi"}
FIELD = st.sampled_from([field.alias for field in request.Notification.model_fields.values()])


@given(st.dictionaries(FIELD | ANY_TEXT, JSON, max_size=2))
def test_any_value_is_refused_in_printable_words_or_survives_storage_unchanged(change):
    try:
        notification = read_notification(VALID | change)
    except InvalidInputError as error:
        assert b"\x00" not in str(error).encode()
    else:
        notification.attachments = None  # their bytes are stored apart
        stored = notification.to_json()
        assert read_notification(json.loads(stored)) == Notification.from_json(stored) == notification


@given(st.binary(max_size=30))
def test_any_bytes_are_json_or_a_malformed_body(body):
    with contextlib.suppress(MalformedBodyError):
        assert json.dumps(decode_json(body)) == json.dumps(json.loads(body))


@given(st.text(st.characters(exclude_characters="\x00", codec="utf-8"), min_size=1).filter(str.strip))
def test_a_message_stays_as_typed_and_a_subject_becomes_one_line(text):
    notification = read_notification(VALID | {"message": text, "subject": text})
    assert notification.message == text
    assert len(notification.subject.splitlines()) == 1


@given(ANY_TEXT, st.integers(1, 20))
def test_printable_text_can_be_stored(text, limit):
    cleaned = printable(text, limit)
    assert len(cleaned) <= limit
    assert b"\x00" not in cleaned.encode()


@given(st.integers(1, 10**10))
def test_a_formatted_duration_reads_back(milliseconds):
    assert round(parse_duration(format_duration(milliseconds / 1000)) * 1000) == milliseconds


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), (" 30 S ", 30), ("1.5h", 5400), ("2 minutes", 120)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["30", "-1s", "1w", "s", "1h30m", "1 month"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_rates():
    assert [parse_rate(text) for text in ("30/s", "20 / Min", "25/5m")] == [
        Rate(30, 1),
        Rate(20, 60),
        Rate(25, 300),
    ]
    with pytest.raises(ValueError, match="above zero"):
        parse_rate("0/s")


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-02T12:00:00Z",
        "2027-01-02t12:00z",
        " 2027-01-02 12:00:00 UTC",
        "2027-01-02T15:00:00+03:00",
        "2027-01-02T15:00:00 03:00",
        "2027-01-02 15:00:00.000 +0300",
        "2027-01-02 07:00:00 -0500",
    ],
)
def test_spellings_of_one_moment(text):
    assert parse_moment(text) == datetime(2027, 1, 2, 12, tzinfo=UTC)


def test_keys_sort_by_time():
    keys = [new_key() for _ in range(1000)]
    assert all(map(is_key, keys))
    assert len(set(keys)) == 1000
    moment = created_at(keys[500])
    assert abs(datetime.now(UTC) - moment) < timedelta(minutes=1)
    assert all((key >= first_key_at(moment)) == (created_at(key) >= moment) for key in keys)


def test_a_dotenv_as_windows_saves_it(tmp_path, monkeypatch):
    lines = [
        'TIDINGS_AMQP_URL = "amqp://u:a,b@one/ , amqps://two"',
        "tidings_retry_delays=1S, 2m ,",
        "TIDINGS_PREFETCH=",
        "OTHER=1",
    ]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    settings = load(BrokerSettings)
    assert [url.get_secret_value() for url in settings.amqp_url] == ["amqp://u:a,b@one/", "amqps://two"]
    assert (settings.retry_delays, settings.prefetch) == ([1, 120], 1000)


def test_every_wrong_setting_is_named_and_no_password_is_shown(monkeypatch):
    for name, value in {
        "AMQP_URL": "http://u:hunter2@host",
        "RETRY_DELAYS": "30",
        "RATE_LIMITS": "email",
    }.items():
        monkeypatch.setenv(f"TIDINGS_{name}", value)
    with pytest.raises(
        SetupError, match=r"AMQP_URL: must start with amqp://.*\n.*RETRY_DELAYS: '30' is not a"
    ) as caught:
        load(BrokerSettings)
    assert "hunter2" not in str(caught.value)
    with pytest.raises(SetupError, match="email=30/s"):
        load(DeliverySettings)


def test_text_made_from_html_keeps_every_row_and_does_not_grow_with_its_layout():
    rows = "".join(f"<tr><td><b>item</b></td><td>#<i>{n}</i></td></tr>" for n in range(200))
    html = (
        '<p style="display: none !important">Hidden</p>'
        f'<table style="margin-top: 9999em; padding-left: 9999em"><tr><td>{"wide" * 500}</td></tr>{rows}</table>'
    )
    lines = read_notification({"contacts": [{"type": "a", "value": "b"}], "html": html}).message.splitlines()
    assert [line.strip() for line in lines] == ["wide" * 500, *(f"item #{n}" for n in range(200))]
    assert sum(map(len, lines)) < len(html)


def test_an_attachment_may_be_base64_in_lines_but_not_plain_words():
    def read(content):
        attachments = [{"filename": "a.txt", "content": content}]
        body = {"contacts": [{"type": "a", "value": "b"}], "message": "c", "attachments": attachments}
        return read_notification(body).attachments[0].content

    lines = encodebytes(bytes(range(200))).decode()
    assert read(lines) == read(lines.replace("\n", " ")) == bytes(range(200))
    with pytest.raises(InvalidInputError, match="is not base64"):
        read("Hello from Tidings")
