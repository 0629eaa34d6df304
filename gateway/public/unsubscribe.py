"""One-click unsubscribe (RFC 8058). A GET only asks: mail scanners follow every link."""

from html import escape

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from gateway.http.bodies import KEYLESS_LOAD
from gateway.http.services import SecretKeysDep, SuppressionsDep
from shared.channels.links import OptOut, read_link
from shared.model.notification import Contact
from shared.model.suppression import SuppressionReason

router = APIRouter(include_in_schema=False, dependencies=[KEYLESS_LOAD])

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>
body {{ font: 1.05rem/1.5 system-ui, sans-serif; max-width: 30rem; margin: 15vh auto; padding: 0 1.25rem }}
button {{ font: inherit; padding: .6rem 1.4rem; cursor: pointer }}
b {{ overflow-wrap: anywhere }}
</style>
<h1>{title}</h1>
{content}
"""
_FORM = '<form method="post"><button name="List-Unsubscribe" value="One-Click">Unsubscribe</button></form>'
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Robots-Tag": "noindex",
}


@router.api_route("/unsubscribe/{token}", methods=["GET", "POST"])
async def unsubscribe(
    request: Request, token: str, secret_keys: SecretKeysDep, suppressions: SuppressionsDep
) -> HTMLResponse:
    if not isinstance(opt_out := read_link(secret_keys, token), OptOut):
        advice = "<p>It may have been cut short. Try the link in a newer email.</p>"
        return _page("This link does not work", advice, 404)
    # A category may be named `all`, which must not read as "all email".
    what = f"email in the category <b>{escape(opt_out.category)}</b> to <b>{escape(opt_out.address)}</b>"
    if request.method != "POST":
        return _page("Unsubscribe?", f"<p>Stop sending {what}.</p>{_FORM}")
    contact = Contact(type="email", value=opt_out.address)
    await suppressions.add(opt_out.client, contact, SuppressionReason.UNSUBSCRIBED, opt_out.category)
    return _page("You are unsubscribed", f"<p>We will send no more {what}.</p>")


def _page(title: str, content: str, status: int = 200) -> HTMLResponse:
    return HTMLResponse(_PAGE.format(title=title, content=content), status, _HEADERS)
