"""The pages behind signed links, as HTML. Every value is escaped."""

from pathlib import Path
from typing import Any

from fastapi.responses import HTMLResponse
from minijinja import Environment

from gateway.http.problems import RETRY_SOON, HttpError, problem_of
from gateway.public.pages.language import TEXTS, read_texts
from shared.channels.base import Channel
from shared.channels.email.channel import Email
from shared.model.errors import InvalidInputError, NotFoundError, StoreUnavailableError
from shared.model.notification import DEFAULT_CLIENT

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
#: What a page answers with advice of its own, in place of JSON.
PAGE_ERRORS = (NotFoundError, InvalidInputError, StoreUnavailableError, HttpError)


class Page:
    """A folder's `page.html`, in the layout and with the texts that all pages share, and its own texts."""

    def __init__(self, folder: Path) -> None:
        self._texts = {language: TEXTS[language] | own for language, own in read_texts(folder).items()}
        files = (Path(__file__).with_name("layout.html"), folder / "page.html")
        self._templates = Environment(
            templates={file.name: file.read_text("utf-8") for file in files},
            auto_escape_callback=lambda name: True,
            debug=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def render(self, language: str, title: str, status: int = 200, **values: Any) -> HTMLResponse:
        """`title`, and a `notice` or an `advice` among the values, are keys of the texts."""
        texts = self._texts[language]
        html = self._templates.render_template("page.html", language=language, t=texts, title=title, **values)
        return HTMLResponse(html, status, _HEADERS | RETRY_SOON if status == 503 else _HEADERS)

    def render_error(self, language: str, error: Exception, sender: str) -> HTMLResponse:
        status = problem_of(error).status
        cause = "bad_link" if status == 404 else "unavailable" if status >= 500 else "refused"
        return self.render(language, cause, status, advice=f"{cause}_advice", sender=sender)


def sender_name(email: Channel, client: str) -> str:
    """The name that its email comes from. Without one, the client's name or the address's domain."""
    name, address = (
        email.senders.default if isinstance(email, Email) and hasattr(email, "senders") else ("", "")
    )
    return name or (address.rpartition("@")[2] if client == DEFAULT_CLIENT else client)
