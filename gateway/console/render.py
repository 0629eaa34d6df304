"""Turns a template into a reply, with the headers that keep other people's text from acting."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from minijinja import Environment, load_from_path
from pydantic_core import to_jsonable_python

from gateway.console.formats import FILTERS, link
from gateway.console.visit import Visitor, set_cookie
from shared.model.filters import Filters

_NOTICE_COOKIE = "tidings_notice"
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "X-Robots-Tag": "noindex",
}
_PAGE_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self';"
    " frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
#: Email is styled inline. That is all it may do: no script, no form and no request.
_FRAME_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:;"
    " form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)

_TEMPLATES = Environment(
    loader=load_from_path(Path(__file__).with_name("templates")),
    filters=FILTERS,
    globals={"link": link},
    auto_escape_callback=lambda name: True,
    debug=False,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Confirmation(Filters):
    """The form that confirms a change to many rows, with the number that its page showed."""

    count: int = 0
    lift_suppressions: bool = False


def page(request: Request, name: str, status: int = 200, /, **context: Any) -> Response:
    visitor: Visitor | None = getattr(request.state, "visitor", None)
    common = {
        "me": visitor
        and {"name": visitor.client.name, "is_operator": visitor.is_operator, "csrf": visitor.csrf},
        "channel_names": visitor and visitor.channel_names,
        "query": dict(request.query_params),
        # The referrer policy sends one only from the console's own links and forms.
        "follows_click": "referer" in request.headers,
        "notice": unquote(request.cookies.get(_NOTICE_COOKIE, "")),
    }
    response = frame(_render(name, common | context), status, _PAGE_POLICY)
    if common["notice"]:
        set_cookie(request, response, _NOTICE_COOKIE, "", 0)
    return response


def frame(html: str, status: int = 200, policy: str = _FRAME_POLICY) -> Response:
    return HTMLResponse(html, status, _HEADERS | {"Content-Security-Policy": policy})


def preview(status: int = 200, /, **context: Any) -> Response:
    return frame(_render("preview", context), status)


def redirect(request: Request, url: str, notice: str = "") -> Response:
    """The next page shows `notice` once."""
    response = RedirectResponse(url, 303, _HEADERS)
    if notice:
        set_cookie(request, response, _NOTICE_COOKIE, quote(notice), 30)
    return response


def own_url(request: Request) -> str:
    return f"{request.url.path}?{request.url.query}".removesuffix("?")


def confirm_again(request: Request) -> Response:
    return redirect(request, own_url(request), "There are more than you confirmed, so nothing was changed.")


def _render(name: str, context: dict[str, Any]) -> str:
    return _TEMPLATES.render_template(f"{name}.html", **to_jsonable_python(context, by_alias=False))
