"""Sends a test, on the same path as any other notification."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from gateway.console.formats import link
from gateway.console.render import page, redirect
from gateway.console.visit import Visit, json_field
from gateway.http.problems import problem_of
from gateway.http.services import AcceptorDep, BrokerSettingsDep, TemplatesDep, ValidateDep
from shared.broker.topology import lanes_of
from shared.features.capacity.threads import in_thread
from shared.features.notifications.rows import Submitter
from shared.model.errors import ConflictError, InvalidInputError, NotFoundError, OverRateError
from shared.model.keys import new_key

router = APIRouter()

_PASSED_ON = ("id", "subject", "message", "template", "lane")


async def _choices(visit: Visit, templates: TemplatesDep, broker: BrokerSettingsDep) -> dict[str, list[str]]:
    names: list[str] = []
    cursor: str | None = ""
    while cursor is not None:
        found = await templates.list(visit.owner, cursor, 1000)
        names += (each.name for each in found.items)
        cursor = found.next_cursor
    lanes = [lane.name for lane in lanes_of(broker)]
    return {"templates": names, "lanes": lanes, "clients": list(await visit.clients())}


_Choices = Annotated[dict[str, list[str]], Depends(_choices)]


@router.get("/send")
async def ask(visit: Visit, choices: _Choices) -> Response:
    return _page(visit, choices, {"template": visit.query.get("template", "")})


@router.post("/send")
async def send(visit: Visit, choices: _Choices, validate: ValidateDep, acceptor: AcceptorDep) -> Response:
    client, form = (await visit.clients()).get(visit.owner), visit.form
    if client is None:
        raise NotFoundError(f"There is no client {visit.owner}.")
    try:
        contact = {"type": form.get("type"), "value": form.get("value")}
        fields = {name: form.get(name) for name in _PASSED_ON}
        data = await in_thread(client.name, json_field, form, "data")
        notification = await in_thread(client.name, validate, {**fields, "contacts": contact, "data": data})
        await acceptor.accept_one(notification, Submitter(client))
    except (InvalidInputError, ConflictError, OverRateError) as error:
        return _page(visit, choices, form, error)
    return redirect(visit.request, link("/notification", client=client.name, id=notification.id))


def _page(visit: Visit, choices: _Choices, form: dict[str, str], error: Exception | None = None) -> Response:
    # The form carries its id, so that a double click sends once.
    form = form | {"id": f"test-{new_key()[-12:]}"}
    status = problem_of(error).status if error else 200
    cause = error and str(error).replace("contacts[0].value", "address")
    return page(visit.request, "send", status, form=form, error=cause, owner=visit.owner, **choices)
