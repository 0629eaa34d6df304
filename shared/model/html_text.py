"""The plain text of a message that was given only as HTML."""

import re
from functools import cache
from typing import Any

from shared.model.errors import InvalidInputError
from shared.model.notification import MAX_MESSAGE_LENGTH

_STYLES_THAT_MATTER = re.compile(r"(?<![\w-])(?:display|white-space)\s*:\s*[\w-]+", re.IGNORECASE)


def text_of_html(html: str) -> str:
    # Imported here: it costs every process's start-up, and most never need it.
    from inscriptis import get_text

    text: str = get_text(html, _without_layout()).strip()
    if not text:
        raise InvalidInputError.of("html", "holds no text; give a `message` too")
    return text[:MAX_MESSAGE_LENGTH]


@cache
def _without_layout() -> Any:
    """Emails use tables and margins for layout. Drawn in spaces, those can outgrow the HTML a thousandfold."""
    from inscriptis.css_profiles import STRICT_CSS_PROFILE
    from inscriptis.html_properties import Display
    from inscriptis.model.config import ParserConfig
    from inscriptis.model.css import CssParse
    from inscriptis.model.html_element import HtmlElement
    from inscriptis.model.tag import CustomHtmlTagHandlerMapping

    row, cell = HtmlElement(display=Display.block), HtmlElement()
    tables = {"table": row, "tr": row, "td": cell, "th": cell}
    unhandled: dict[str, Any] = dict.fromkeys(tables)
    cell_ends = dict.fromkeys(("td", "th"), lambda state: state.tags[-1].write(" "))
    config = ParserConfig(
        css=STRICT_CSS_PROFILE | tables,
        display_links=True,
        display_images=True,
        custom_html_tag_handler_mapping=CustomHtmlTagHandlerMapping(unhandled, unhandled | cell_ends),
    )
    config.attribute_handler.attribute_mapping = {
        "style": lambda style, element: CssParse.attr_style(
            ";".join(_STYLES_THAT_MATTER.findall(style)), element
        )
    }
    return config
