"""The page as HTML. Every value is escaped."""

from pathlib import Path
from typing import Any

from fastapi.responses import HTMLResponse
from minijinja import Environment

from gateway.http.problems import RETRY_SOON
from gateway.public.preferences.language import TEXTS
from shared.channels.base import Channel
from shared.channels.email.channel import Email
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
_TEMPLATES = Environment(
    templates={"page": Path(__file__).with_name("page.html").read_text("utf-8")},
    auto_escape_callback=lambda name: True,
    debug=False,
    trim_blocks=True,
    lstrip_blocks=True,
)


def page(language: str, title: str, status: int = 200, **values: Any) -> HTMLResponse:
    """`title`, and a `notice` or an `advice` among the values, are keys of the texts."""
    html = _TEMPLATES.render_template("page", language=language, t=TEXTS[language], title=title, **values)
    return HTMLResponse(html, status, _HEADERS | RETRY_SOON if status == 503 else _HEADERS)


def sender_name(email: Channel, client: str) -> str:
    """The name that its email comes from. Without one, the client's name or the address's domain."""
    name, address = (
        email.senders.default if isinstance(email, Email) and hasattr(email, "senders") else ("", "")
    )
    return name or (address.rpartition("@")[2] if client == DEFAULT_CLIENT else client)
