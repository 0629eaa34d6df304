"""Sends a test, by the same road as any other notification."""

from fastapi import APIRouter, Response

from gateway.console.formats import link
from gateway.console.render import page, redirect
from gateway.console.visit import Form, Visit, json_field
from gateway.http.problems import problem_of
from shared.broker.topology import lanes_of
from shared.features.notifications.rows import Origin
from shared.model.errors import ConflictError, InvalidInputError, NotFoundError, OverRateError
from shared.model.keys import new_key

router = APIRouter()

_PASSED_ON = ("id", "subject", "message", "template", "lane")


@router.get("/send")
async def ask(visit: Visit) -> Response:
    return await _page(visit, {"template": visit.request.query_params.get("template", "")})


@router.post("/send")
async def send(visit: Visit, form: Form) -> Response:
    client = (await visit.clients()).get(visit.owner)
    if client is None:
        raise NotFoundError(f"There is no client {visit.owner}.")
    try:
        contact = {"type": form.get("type"), "value": form.get("value")}
        fields = {name: form.get(name) for name in _PASSED_ON}
        notification = visit.runtime.validate(
            {**fields, "contacts": contact, "data": json_field(form, "data")}
        )
        await visit.runtime.acceptor.accept_one(notification, Origin(client))
    except (InvalidInputError, ConflictError, OverRateError) as error:
        return await _page(visit, form, error)
    return redirect(visit.request, link("/notification", client=client.name, id=notification.id))


async def _page(visit: Visit, form: dict[str, str], error: Exception | None = None) -> Response:
    runtime = visit.runtime
    return page(
        visit.request,
        "send",
        problem_of(error).status if error else 200,
        # The form carries its id, so that a double click sends once.
        form=form | {"id": f"test-{new_key()[-12:]}"},
        error=error and str(error).replace("contacts[0].value", "address"),
        owner=visit.owner,
        clients=list(await visit.clients()),
        channels=list(runtime.channels),
        lanes=[lane.name for lane in lanes_of(runtime.broker_settings)],
        templates=await _template_names(visit),
    )


async def _template_names(visit: Visit) -> list[str]:
    names: list[str] = []
    cursor: str | None = ""
    while cursor is not None:
        found = await visit.runtime.templates.list(visit.owner, cursor, 1000)
        names += (each.name for each in found.items)
        cursor = found.next_cursor
    return names
