from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.channels.contact_search import read_contact_search
from shared.model.keys import hash_address
from shared.net.urls import clean_domain
from tests.support.providers import TwilioStandIn


@pytest.fixture
def channels(open_channels, request):
    return open_channels(**TwilioStandIn().settings | request.param)


@pytest.mark.parametrize(
    ("channels", "typed", "number", "readers"),
    [
        ({}, "8 (916) 123-45-67", "+79161234567", []),
        ({"telegram_token": "1:a"}, "4155552671", "+14155552671", ["telegram"]),
        ({"sms_region": "US"}, "442079460958", "+442079460958", []),
        ({"sms_region": "DE"}, "14155552671", "+14155552671", ["sms"]),
    ],
    indirect=["channels"],
)
async def test_a_number_without_a_plus_is_guessed_whatever_else_it_may_be(channels, typed, number, readers):
    search = await read_contact_search(typed, channels)
    assert hash_address("sms", number) in search.guesses
    assert search.channels == readers
    assert (search.fault is None) == bool(readers)


@given(st.text() | st.from_regex(r"@?[a-zA-Zü.*%:/@ -]{1,20}", fullmatch=True))
def test_a_domain_is_refused_or_is_one_lower_case_host(text):
    with suppress(ValueError):
        domain = clean_domain(text)
        assert domain and domain.isascii() and domain == domain.lower() and not set(domain) & set("*%/@ ")
