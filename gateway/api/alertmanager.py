"""POST /hooks/alertmanager: a group of alerts becomes one notification for every contact in the URL."""

from urllib.parse import parse_qs

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from gateway.api.submit_docs import Reply
from gateway.http.auth import Caller, client_of
from gateway.http.bodies import JsonBody
from gateway.http.parameters import Services
from gateway.http.problems import RETRY_SOON, RefusedError, documented
from shared.features.alertmanager.service import Composer
from shared.features.notifications.rows import Origin
from shared.features.suppressions.service import SuppressionView
from shared.model.errors import OverRateError
from shared.model.fields import FieldNames, build
from shared.model.notification import MAX_CONTACTS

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
    responses=documented(
        _400="The body is not JSON.",
        _413="The body is too large.",
        _422="It is invalid.",
        _424="Every `to` is suppressed.",
    ),
    openapi_extra=_OPENAPI,
)
async def receive_alerts(request: Request, caller: Caller, runtime: Services, raw: JsonBody) -> Reply:
    """Every call is a new notification: a reminder has the same body as the alert that it repeats."""
    client = client_of(caller)
    composer = Composer(runtime.channels, runtime.templates, runtime.validate)
    notification = await composer.compose(client.name, raw, **dict(_read_parameters(request)))
    suppressed = await runtime.suppressions.of_contacts(client.name, notification.contacts)
    try:
        answer = await runtime.acceptor.accept_one(notification, Origin(client))
    except OverRateError as error:
        # Alertmanager retries only after a 5xx.
        raise RefusedError(503, str(error), RETRY_SOON) from None
    if len(suppressed) == len(notification.contacts):
        causes = "; ".join(map(_cause_and_cure, suppressed))
        raise RefusedError(424, f"Every `to` is suppressed, so {notification.id} will not be sent: {causes}")
    return Reply(id=notification.id, status=answer.status)


def _cause_and_cure(entry: SuppressionView) -> str:
    cause = ": ".join(filter(None, (entry.reason, entry.detail)))
    return f"{entry.type}:{entry.value} ({cause}), which `DELETE /suppressions?id={entry.id}` lifts"


def _read_parameters(request: Request) -> Parameters:
    # These URLs are typed by hand, so `+` starts a phone number or tags a mailbox; it is not a space.
    query = request.scope["query_string"].decode(errors="replace").replace("+", "%2B")
    given: dict[str, list[str]] = {}
    for spelling, values in parse_qs(query).items():
        [name] = _NAMES.read({spelling: values})
        given.setdefault(name, []).extend(values)
    return build(Parameters, {name: values if name == "to" else values[-1] for name, values in given.items()})
