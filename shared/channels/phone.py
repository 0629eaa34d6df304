"""Phone numbers as people write them. Imported only where SMS is configured, as its tables are large."""

import phonenumbers
from phonenumbers import NumberParseException, PhoneNumberFormat, ValidationResult

from shared.channels.pasted import clean_pasted

REGIONS = phonenumbers.SUPPORTED_REGIONS


def clean_number(text: str, region: str | None) -> str:
    """The E.164 form. Only its length is checked: new ranges open faster than installations are updated."""
    try:
        number = phonenumbers.parse(clean_pasted(text), region)
    except NumberParseException as error:
        if error.error_type != NumberParseException.INVALID_COUNTRY_CODE:
            raise ValueError("not a phone number; write it as +14155552671") from None
        if region or "+" in text:
            raise ValueError("the phone number's country code is unknown") from None
        raise ValueError(
            "the phone number has no country code; start it with + and the code, "
            "or set TIDINGS_SMS_REGION to the country of national numbers"
        ) from None
    if number.extension:
        raise ValueError("a phone number with an extension cannot get SMS")
    if phonenumbers.is_possible_number_with_reason(number) != ValidationResult.IS_POSSIBLE:
        raise ValueError(f"the phone number has too few or too many digits for +{number.country_code}")
    return phonenumbers.format_number(number, PhoneNumberFormat.E164)
