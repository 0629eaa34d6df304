"""Who is asking, whose data they may see, and whether a form really came from them."""

import hmac
import re
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request, Response

from gateway.console.tokens import LIFETIME, ROOT, Session, TokenCipher
from gateway.http.auth import client_in_scope, require_operator
from gateway.http.bodies import MAX_OTHER_BODY_BYTES, ReadBody
from gateway.http.forms import parse_form
from gateway.http.limits import KEYLESS
from gateway.http.problems import HttpError
from gateway.http.services import ChannelsDep, DatabaseDep, KeysDep
from shared.features.capacity.threads import in_thread
from shared.features.clients.store import ClientStore
from shared.model.client import Client
from shared.model.errors import InvalidInputError, MalformedBodyError
from shared.model.fields import build
from shared.model.filters import Filters
from shared.model.intake import decode_json

SESSION_COOKIE = "tidings_session"
#: A browser's time field sends no offset, and is labelled UTC.
_BROWSER_TIME = re.compile(r"\d{4}-\d\d-\d\d.\d\d:\d\d")


class SignedOutError(Exception):
    pass


@dataclass
class Visitor:
    request: Request
    client: Client
    is_operator: bool
    csrf: str
    channel_names: list[str]
    _clients: ClientStore
    form: dict[str, str] = field(default_factory=dict)

    @property
    def scope(self) -> str | None:
        """The one client whose data is shown. None, only for the operator, is all of them."""
        return client_in_scope(self.request, self.client.name, is_operator=self.is_operator)

    @property
    def owner(self) -> str:
        """The client to act as, where it has to be one."""
        return self.scope or self.client.name

    @property
    def query(self) -> dict[str, str]:
        return dict(self.request.query_params)

    def filters[Chosen: Filters](self, model: type[Chosen]) -> Chosen:
        query = self.query
        for name in ("since", "until"):
            if _BROWSER_TIME.fullmatch(query.get(name, "")):
                query[name] += "Z"
        return build(model, query)

    async def clients(self) -> dict[str, Client]:
        """Those that the visitor may act as."""
        others = await self._clients.all() if self.is_operator else []
        return {client.name: client for client in (self.client, *(record.client for record in others))}


def cipher(request: Request, purpose: str) -> TokenCipher:
    if keys := request.app.state.runtime.secret_keys:
        return TokenCipher(keys, purpose)
    raise HttpError(
        501,
        "The console signs its cookie with TIDINGS_SECRET_KEY, which is not set."
        " Set it to a long random text, the same on every gateway, and restart.",
    )


def session_of(request: Request) -> Session | None:
    return cipher(request, "session").decrypt(request.cookies.get(SESSION_COOKIE, ""))


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int = LIFETIME) -> None:
    # Behind a proxy that ends TLS, only these headers tell. Forging them harms nobody but the forger.
    schemes = (
        request.url.scheme,
        *(request.headers.get(each, "") for each in ("x-forwarded-proto", "origin")),
    )
    secure = any(scheme.lower().startswith("https") for scheme in schemes)
    response.set_cookie(name, value, seconds, path=ROOT, secure=secure, httponly=True, samesite="lax")


async def read_form(request: Request, read: ReadBody, limit: int, client: str = KEYLESS) -> dict[str, str]:
    form = await in_thread(client, parse_form, await read(limit, client))
    session = session_of(request)
    # A sibling subdomain can plant a cookie, with a token that it knows.
    is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign or not (
        session and hmac.compare_digest(form.pop("csrf", "").encode(), session.csrf.encode())
    ):
        raise HttpError(403, "This form is out of date, or came from another site. Reload its page.")
    return form


def json_field(form: dict[str, str], name: str) -> Any:
    try:
        return decode_json(form[name].encode()) if form.get(name, "").strip() else None
    except MalformedBodyError as error:
        raise InvalidInputError.of(name, str(error).removeprefix("The body ")) from None


async def _visitor(
    request: Request, read: ReadBody, keys: KeysDep, channels: ChannelsDep, database: DatabaseDep
) -> Visitor:
    """Every page but sign-in depends on this, so no POST escapes the CSRF check."""
    session = session_of(request)
    identity = await keys.by_hash(session.key_hash) if session and session.key_hash else None
    if not (session and identity and identity.client):
        raise SignedOutError
    request.state.visitor = visitor = Visitor(
        request, identity.client, identity.is_operator, session.csrf, list(channels), ClientStore(database)
    )
    if request.method == "POST":
        visitor.form = await read_form(request, read, MAX_OTHER_BODY_BYTES, identity.client.name)
    return visitor


Visit = Annotated[Visitor, Depends(_visitor)]


async def _operator(visit: Visit) -> None:
    require_operator(is_operator=visit.is_operator)


OPERATOR_ONLY = Depends(_operator)
