"""What a contact that was typed into a search may mean."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from shared.channels.base import Channel
from shared.channels.contacts import stored_forms
from shared.channels.pasted import clean_pasted, split_channel
from shared.model.errors import InvalidInputError
lazy from shared.channels.phone import REGIONS, clean_number

#: Digits and punctuation. A leading minus is a Telegram group.
_NUMBER_WITHOUT_PLUS = re.compile(r"(?!-)((?:[^\w+@]*\d){5,20})[^\w+@]*")


class ContactSearch(NamedTuple):
    address_hashes: list[str]
    #: Of the phone numbers that it may be, if it has no country code. Fit for finding, but not for changing.
    guesses: list[str]
    #: The channels that can read it.
    channels: list[str]
    #: Why it cannot be read. Then finding nothing says nothing about the contact that was meant.
    fault: str | None


async def read_contact_search(
    text: str | None, channels: Mapping[str, Channel], hint: str = ""
) -> ContactSearch:
    """`hint` names another way to search, for a contact that is not given whole."""
    if not text:
        return ContactSearch([], [], [], None)
    text = clean_pasted(text)
    kind, address = split_channel(text)
    number = _NUMBER_WITHOUT_PLUS.fullmatch(address if kind in ("sms", "tel") else text)
    readers, fault = [], None
    try:
        readers = [contact.type for contact in stored_forms(text, channels, strictly=True).values()]
    except InvalidInputError as error:
        fault = error.faults[0].cause
        if not (number or re.search("[+@:]", text)):
            fault = f"is no address that a configured channel can read; give it whole{hint}"
    if text.endswith("…"):
        fault = f"is cut short; give the whole URL{hint}"
    numbers = []
    if number:
        digits = re.sub(r"\D", "", number[1])
        # Loading and trying every country's rules would hold the event loop.
        numbers = await asyncio.to_thread(_numbers_meant, digits, any_country="sms" not in readers)
    guesses = [channels["sms"].address_hash(each) for each in numbers]
    return ContactSearch(list(stored_forms(text, channels)), guesses, readers, fault)


def _numbers_meant(digits: str, *, any_country: bool) -> list[str]:
    numbers = set()
    for text, region in ((f"+{digits}", None), *((digits, region) for region in REGIONS if any_country)):
        with suppress(ValueError):
            numbers.add(clean_number(text, region))
    return list(numbers)
