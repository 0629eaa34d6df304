"""POST /hooks/alertmanager: a group of alerts becomes one notification for every contact in the URL."""

import json
from bisect import bisect_left
from typing import Any
from urllib.parse import parse_qs

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from gateway.api.alertmanager_text import MAX_SUBJECT, brief_wording, full_wording, read_group
from gateway.api.queries import JsonBody, Services
from gateway.api.submit_docs import Reply
from gateway.auth import Caller, client_of
from gateway.problems import RETRY_SOON, RefusedError, documented
from shared.actions.inline import Accepted
from shared.actions.rows import Origin
from shared.actions.validate import check_content
from shared.channels.base import Channel
from shared.channels.contacts import read_typed_contact
from shared.model.errors import InvalidInputError, OverRateError
from shared.model.fields import FieldNames, build, printable
from shared.model.intake import MAX_DATA_LENGTH
from shared.model.notification import MAX_CONTACTS, Notification, Strategy, Wording
from shared.runtime import Runtime

router = APIRouter(prefix="/hooks", tags=["hooks"])


class Parameters(BaseModel):
    to: list[str] = Field(max_length=MAX_CONTACTS, description="`channel:address`. Repeat it for several.")
    template: str = Field(default="", description="Gets the body as its data. By default, a built-in text.")
    lane: str = Field(default="", description="One of `TIDINGS_LANES`.")


_NAMES = FieldNames(Parameters)
_EXAMPLE = {"alerts": [{"status": "firing", "labels": {"alertname": "DiskFull", "instance": "db-1"}}]}
_BODY = {"type": "object", "required": ["alerts"], "properties": {"alerts": {"type": "array", "minItems": 1}}}
_OPENAPI = {
    "parameters": [
        {"name": name, "in": "query", "required": name == "to", "schema": schema}
        for name, schema in Parameters.model_json_schema()["properties"].items()
    ],
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": _BODY, "example": _EXAMPLE}},
    },
}


@router.post(
    "/alertmanager",
    summary="Send alerts from Prometheus Alertmanager or Grafana",
    operation_id="alertmanager",
    status_code=202,
    response_model_exclude_none=True,
    responses=documented(_400="The body is not JSON.", _413="The body is too large.", _422="It is invalid."),
    openapi_extra=_OPENAPI,
)
async def receive_alerts(request: Request, caller: Caller, runtime: Services, raw: JsonBody) -> Reply:
    """Every call is a new notification: a reminder has the same body as the alert that it repeats."""
    client = client_of(caller)
    notification = await _compose(runtime, client.name, _read_parameters(request), raw)
    [answer] = await runtime.acceptor.accept([notification], Origin(client))
    if isinstance(answer, OverRateError):
        # Alertmanager retries only after a 5xx.
        raise RefusedError(503, str(answer), RETRY_SOON)
    if not isinstance(answer, Accepted):
        raise answer
    return Reply(id=notification.id, status=answer.status)


def _read_parameters(request: Request) -> Parameters:
    # These URLs are typed by hand, so `+` starts a phone number or tags a mailbox; it is not a space.
    query = request.scope["query_string"].decode(errors="replace").replace("+", "%2B")
    given: dict[str, list[str]] = {}
    for spelling, values in parse_qs(query).items():
        [name] = _NAMES.read({spelling: values})
        given.setdefault(name, []).extend(values)
    return build(Parameters, {name: values if name == "to" else values[-1] for name, values in given.items()})


async def _compose(runtime: Runtime, client: str, parameters: Parameters, raw: Any) -> Notification:
    group = read_group(raw)
    contacts = [read_typed_contact(text, runtime.channels, "to").model_dump() for text in parameters.to]
    fields = {"contacts": contacts, "strategy": Strategy.ALL.value, "lane": parameters.lane}
    kinds = {contact["type"] for contact in contacts}
    if parameters.template.strip():
        notification = runtime.validate(fields | {"template": parameters.template, "data": _as_data(raw)})
        [error] = await runtime.templates.render(client, [notification])
        if error:
            raise error
        # Rendered here, not on acceptance, so that the result can be shortened. No push could hold the data.
        notification.template = notification.template_version = notification.data = None
    else:
        brief = brief_wording(group)
        notification = runtime.validate(fields | {"message": "Alert"})
        notification = notification.model_copy(update=dict(full_wording(group)))
        # An SMS has no subject.
        phones = {"push": brief, "sms": Wording(message=f"{brief.subject}\n{brief.message}")}
        notification.wordings = {kind: phones[kind] for kind in kinds & phones.keys()}
    wordings = notification.wordings or {}
    for kind in kinds:
        if shorter := _shortened(notification.worded_for(kind), runtime.channels[kind]):
            wordings[kind] = shorter
    notification.wordings = wordings or None
    check_content(notification, runtime.channels)
    return notification


def _as_data(body: dict[str, Any]) -> dict[str, Any]:
    """A group too large for `data` loses alerts, as with Alertmanager's `max_alerts`, instead of being refused."""
    while len(body["alerts"]) > 1 and len(json.dumps(body, ensure_ascii=False)) > MAX_DATA_LENGTH * 0.9:
        kept = body["alerts"][: len(body["alerts"]) // 2]
        dropped = read_group(body).truncated_alerts + len(body["alerts"]) - len(kept)
        body = body | {"alerts": kept, "truncatedAlerts": dropped}
    return body


def _shortened(notification: Notification, channel: Channel) -> Wording | None:
    """As much as one message on this channel holds; None if that is all of it."""

    def overflows(candidate: Notification) -> bool:
        try:
            channel.check(candidate)
        except InvalidInputError:
            return True
        return len(channel.parts(candidate)) > 1

    def cut(length: int) -> Wording:
        subject = notification.subject and printable(notification.subject, MAX_SUBJECT)
        return Wording(subject=subject, message=notification.message[:length].rstrip() + "…")

    if not overflows(notification):
        return None
    lengths = range(1, len(notification.message))
    return cut(
        bisect_left(lengths, True, key=lambda n: overflows(notification.model_copy(update=dict(cut(n)))))
    )
