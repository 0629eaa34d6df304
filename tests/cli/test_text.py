import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidings.client.content import parse_contact
from tidings.terminal import escaped, escaped_json

quick = settings(derandomize=True, max_examples=100, deadline=None)


@pytest.mark.parametrize(
    ("text", "channel", "value"),
    [
        ("email:user@example.com", "email", "user@example.com"),
        (" Email: user@example.com ", "email", "user@example.com"),
        ("mailto:user@example.com", "email", "user@example.com"),
        ("user@example.com", "email", "user@example.com"),
        ("Ann <ann@example.com>", "email", "Ann <ann@example.com>"),
        ("HTTPS://me@example.com/a", "webhook", "HTTPS://me@example.com/a"),
        ("webhook:https://example.com/a", "webhook", "https://example.com/a"),
        ("telegram:@channel", "telegram", "@channel"),
    ],
)
def test_a_contact_is_read(text, channel, value):
    assert parse_contact(text) == {"type": channel, "value": value}


@pytest.mark.parametrize("text", ["", "12345", "@channel", "example.com", "email:", "ftp://me@example.com"])
def test_an_ambiguous_contact_is_not_guessed(text):
    with pytest.raises(ValueError, match="write TYPE:ADDRESS"):
        parse_contact(text)


@quick
@given(st.text())
def test_no_control_character_reaches_the_terminal(text):
    assert "Cc" not in map(unicodedata.category, escaped(text))


@quick
@given(st.dictionaries(st.text(), st.text()))
def test_json_stays_the_same_json(document):
    printed = escaped_json(document)
    assert json.loads(printed) == document
    assert "Cc" not in map(unicodedata.category, printed.replace("\n", ""))
