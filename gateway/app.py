"""The gateway's routes."""

from importlib.metadata import version

from fastapi import FastAPI
from pydantic.alias_generators import to_camel
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api import (
    alertmanager,
    broadcasts,
    categories,
    dead_letters,
    health,
    notifications,
    operations,
    preferences,
    recipients,
    suppressions,
    templates,
    topics,
)
from gateway.api.submit import Submit
from gateway.console.app import create_console
from gateway.console.tokens import ROOT as CONSOLE
from gateway.http.key_checks import KeyChecks
from gateway.http.limits import MAX_KEYLESS_BYTES, MAX_KEYLESS_REQUESTS, Load
from gateway.http.plus_signs import keep_plus_signs
from gateway.http.problems import answer_with_problems
from gateway.http.turns import Turns
from gateway.public import inbox, me, own_preferences, receipts
from gateway.public.bell import routes as bell
from gateway.public.event_stream import with_event_streams
from gateway.public.preferences import routes as preference_page
from gateway.public.seen import routes as seen_page
from shared import settings
from shared.runtime import Runtime

_SUBMIT_PATHS = ("/notifications", "/notifications/")


def create_api() -> FastAPI:
    """The part that depends only on the code."""
    api = FastAPI(
        title="Tidings",
        version=version("tidings"),
        description="A notification that is accepted is sent, or ends in a recorded state that says why not.",
        redoc_url=None,
        generate_unique_id_function=lambda route: to_camel(route.name),
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    answer_with_problems(api)
    keyed = (notifications, templates, suppressions, alertmanager, dead_letters, operations)
    people = (recipients, preferences, topics, categories, broadcasts)
    for module in (
        *keyed,
        *people,
        health,
        receipts,
        own_preferences,
        inbox,
        preference_page,
        seen_page,
        bell,
    ):
        api.include_router(module.router)
    api.include_router(recipients.last_router)
    api.openapi()  # cached now, as building it would hold the event loop
    return api


def create_app(runtime: Runtime) -> ASGIApp:
    api = create_api()
    api.state.runtime = runtime
    api.state.load = load = Load()
    api.state.keyless_load = Load(MAX_KEYLESS_REQUESTS, MAX_KEYLESS_BYTES)
    api.state.token_load, api.state.turns = Load(MAX_KEYLESS_REQUESTS, MAX_KEYLESS_BYTES), Turns()
    api.state.key_checks = keys = KeyChecks(runtime.keys)
    api.state.retention = settings.load(settings.RetentionSettings).retention
    submit = Submit(keys, runtime.validate, runtime.acceptor, runtime.lookup, runtime.metrics, load)
    console, cross_origin = create_console(api.state), with_event_streams(me.for_any_origin(api))

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"] in _SUBMIT_PATHS:
            return await submit(scope, receive, send)
        if scope["path"].startswith(f"{me.ROOT}/"):
            return await cross_origin(scope, receive, send)
        is_console = scope["path"].startswith(CONSOLE)
        scope["query_string"] = keep_plus_signs(scope["query_string"], from_forms=is_console)
        return await (console if is_console else api)(scope, receive, send)

    return app
