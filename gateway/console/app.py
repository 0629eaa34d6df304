"""The console's routes. It is an application of its own, so that its errors are pages and not JSON."""

from fastapi import Depends, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import State
from starlette.exceptions import HTTPException

from gateway.console.formats import link
from gateway.console.pages import (
    dead_letters,
    notifications,
    overview,
    send,
    sign_in,
    suppressions,
    templates,
)
from gateway.console.render import own_url, page, redirect
from gateway.console.tokens import ROOT
from gateway.console.visit import SignedOutError, Visit
from gateway.http.problems import EXPECTED, HttpError, problem_of
from shared.model.errors import NotRenderedError, StoreFaultError, StoreUnavailableError

_TITLES = {
    403: "That is not allowed",
    404: "Not found",
    409: "That cannot be done now",
    422: "That cannot be read",
    500: "Something went wrong",
    501: "The console needs a secret key",
}


def create_console(state: State) -> FastAPI:
    console = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    console.state = state
    console.include_router(sign_in.router, prefix=ROOT)
    for module in (overview, notifications, dead_letters, suppressions, templates, send):
        console.include_router(module.router, prefix=ROOT, dependencies=[Depends(_signed_in)])
    console.mount(f"{ROOT}/static", StaticFiles(packages=[("gateway.console", "static")]))
    console.add_exception_handler(SignedOutError, _ask_to_sign_in)
    for kind in (*EXPECTED, Exception):
        console.add_exception_handler(kind, _explain)
    return console


async def _signed_in(_: Visit) -> None:
    """Guards a page even if it forgets to ask who is visiting."""


async def _ask_to_sign_in(request: Request, _: Exception) -> Response:
    wanted = own_url(request) if request.method == "GET" else ROOT
    return redirect(request, link("/sign-in", next=None if wanted == ROOT else wanted))


async def _explain(request: Request, error: Exception) -> Response:
    problem = problem_of(error)
    title, detail = _TITLES.get(problem.status, problem.title), problem.detail
    if isinstance(error, HTTPException) and not isinstance(error, HttpError):
        detail = "There is no page at this address."
    elif isinstance(error, StoreUnavailableError) and not isinstance(
        error, NotRenderedError | StoreFaultError
    ):
        title = "The database is not answering"
        detail = "Whatever was accepted is safe, and is sent once PostgreSQL is back. Try again shortly."
    response = page(request, "error", problem.status, title=title, detail=detail)
    response.headers.update(getattr(error, "headers", None) or {})
    return response
