"""The plain text of a message that was given only as HTML."""

from shared.model.errors import InvalidInputError
from shared.model.notification import MAX_MESSAGE_LENGTH


def text_of_html(html: str) -> str:
    # Imported here: it costs every process's start-up, and most never need it.
    from inscriptis import get_text
    from inscriptis.model.config import ParserConfig

    text: str = get_text(html, ParserConfig(display_links=True, display_images=True)).strip()
    if not text:
        raise InvalidInputError.of("html", "holds no text; give a `message` too")
    return text[:MAX_MESSAGE_LENGTH]
