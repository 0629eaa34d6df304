"""Email addresses as people write them."""

import re
from functools import lru_cache

import email_validator

from shared.channels.pasted import INVISIBLE, clean_pasted, trim

# Companies relay to .local names, and development to localhost. This list is the library's way to allow them.
email_validator.SPECIAL_USE_DOMAIN_NAMES[:] = ["arpa", "invalid", "onion"]

_NAMED = re.compile(rf'(?:"((?:[^"\\]|\\.)*)"[\s{INVISIBLE}]*|([^<>@]*|[^<>,;\s]+\s*))<([^<>]*)>')
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_PLAIN = re.compile(rf"(?=[^@]{{1,64}}@)({_ATOM}(?:\.{_ATOM})*@)([A-Za-z0-9.-]{{1,180}})")
_PLAIN_DOMAIN = re.compile(r"(?=.{1,63}\Z)(?:[a-z0-9]++[.-])*[a-z0-9]++\.([a-z]++)")
_LONGEST = 1000


def split_name(text: str) -> tuple[str, str]:
    """The name, which may be empty, and the address in `Name <a@b.example>`."""
    text = trim(text)
    if text.endswith(">") and (match := _NAMED.fullmatch(text)):
        quoted, bare, address = match.groups()
        name = re.sub(r"\\(.)", r"\1", quoted or "") or (bare or "").strip()
        return name if trim(name) else "", address.strip()
    return "", text


def clean_address(text: str, *, any_host: bool = False) -> str:
    """The bare address, with its domain in lower-case ASCII. `any_host` allows a domain with no dot."""
    if len(text) > _LONGEST:
        raise ValueError("not an email address: it is too long")
    address = clean_pasted(split_name(text)[1]).removeprefix("mailto:")
    # The library is slow. Its verdict on a plain address depends only on the domain, and on a plain domain only
    # on the last label, and those repeat.
    if plain := _PLAIN.fullmatch(address):
        mailbox, domain = plain.groups()
        if labels := _PLAIN_DOMAIN.fullmatch(domain.lower()):
            _clean_domain(f"a.{labels[1]}", any_host)
            return mailbox + labels[0]
        return mailbox + _clean_domain(domain, any_host)
    if address.count("@") > 1 and re.search(r"[,;\s]", address):
        raise ValueError("holds several addresses, where one is expected")
    return _validate(address, any_host)


@lru_cache(maxsize=4096)
def _clean_domain(domain: str, any_host: bool) -> str:
    return _validate(f"a@{domain}", any_host).removeprefix("a@")


def _validate(address: str, any_host: bool) -> str:
    try:
        valid = email_validator.validate_email(
            address,
            check_deliverability=False,
            globally_deliverable=not (any_host or address.lower().endswith("@localhost")),
        )
    except email_validator.EmailNotValidError as error:
        raise ValueError(f"not an email address: {error}") from None
    return f"{valid.local_part}@{valid.ascii_domain}"
