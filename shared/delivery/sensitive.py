"""What may be stored of a reply to a sensitive notification. A provider can quote the content in any form."""

import re

#: Tidings' own words, for a call that got no reply.
_NO_REPLY = re.compile(r"cannot (?:connect to|resolve) [\w.:\[\]-]+|no reply within [^;]{1,10}; [a-z ]+")
#: An HTTP or SMTP status. A one-time code has more digits.
_STATUS = re.compile(r"(?:^|(?<=: ))(?:HTTP )?[245]\d\d(?: [245]\.\d\.\d{1,3})?(?![^\s:,;])")
#: A replay must still know a STOP by it.
_TWILIO_CODE = re.compile(r"Twilio error \d{5}\b")


def without_reply(detail: str) -> str:
    if own := _NO_REPLY.match(detail):
        return own[0]
    codes = [found[0] for each in (_STATUS, _TWILIO_CODE) if (found := each.search(detail))]
    return "; ".join([*codes, "the reply is not kept, as the notification is sensitive"])
