"""Signing in with a key or a link, and signing out."""

from fastapi import APIRouter, Request, Response

from gateway.console.formats import link
from gateway.console.render import page, redirect
from gateway.console.tokens import ROOT, Session
from gateway.console.visit import SESSION_COOKIE, cipher, read_form, session_of, set_cookie
from gateway.http.bodies import ReadBody
from gateway.http.services import KeysDep
from shared.features.clients.access import hash_key

router = APIRouter()

_MAX_FORM_BYTES = 16 * 1024


@router.get("/sign-in")
async def ask(request: Request) -> Response:
    return _form(request)


@router.post("/sign-in")
async def sign_in(request: Request, read: ReadBody, keys: KeysDep) -> Response:
    key_hash = hash_key((await read_form(request, read, _MAX_FORM_BYTES)).get("key", "").strip())
    identity = await keys.by_hash(key_hash)
    if identity is None:
        return _form(request, 401, "That key is not valid.")
    if identity.client is None:
        return _form(request, 403, "That key opens only /metrics.")
    return _start_session(request, key_hash)


@router.get("/enter")
async def enter(request: Request, token: str = "") -> Response:
    if session := cipher(request, "link").decrypt(token):
        return _start_session(request, session.key_hash)
    return _form(request, 401, "That link has expired or was cut short. Sign in with the key instead.")


@router.post("/sign-out")
async def sign_out(request: Request, read: ReadBody) -> Response:
    await read_form(request, read, _MAX_FORM_BYTES)
    response = redirect(request, link("/sign-in"))
    set_cookie(request, response, SESSION_COOKIE, "", 0)
    return response


def _form(request: Request, status: int = 200, error: str | None = None) -> Response:
    session = (existing := session_of(request)) or Session.new()
    response = page(request, "sign_in", status, token=session.csrf, error=error)
    return response if existing else _with_session(request, response, session)


def _start_session(request: Request, key_hash: bytes) -> Response:
    wanted = request.query_params.get("next", "")
    response = redirect(request, wanted if wanted.startswith((f"{ROOT}/", f"{ROOT}?")) else ROOT)
    return _with_session(request, response, Session.new(key_hash))


def _with_session(request: Request, response: Response, session: Session) -> Response:
    set_cookie(request, response, SESSION_COOKIE, cipher(request, "session").encrypt(session))
    return response
