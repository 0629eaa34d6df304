"""POST /hooks/alertmanager: a group of alerts becomes one notification for every contact in the URL."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field, model_validator

from gateway.api.submit_docs import Reply
from gateway.http.auth import IdentityDep, client_of
from gateway.http.bodies import api_router, example, json_like
from gateway.http.problems import RETRY_SOON, TOO_LARGE, HttpError, documented
from gateway.http.services import AcceptorDep, ComposerDep, SuppressionsDep
from shared.features.alertmanager.text import AlertGroup
from shared.features.notifications.rows import Submitter
from shared.features.suppressions.service import SuppressionView
from shared.model.errors import OverRateError
from shared.model.fields import FieldNames
from shared.model.filters import as_list
from shared.model.notification import MAX_CONTACTS

router = api_router("hooks", "/hooks")

_EXAMPLE = {"alerts": [{"status": "firing", "labels": {"alertname": "DiskFull", "instance": "db-1"}}]}


class Parameters(BaseModel):
    to: list[str] = Field(max_length=MAX_CONTACTS, description="`channel:address`. Repeat it for several.")
    template: str = Field(default="", description="Gets the body as its data. By default, a built-in text.")
    lane: str = Field(default="", description="One of `TIDINGS_LANES`.")

    @model_validator(mode="before")
    @classmethod
    def _merge_spellings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """An empty parameter is ignored. Of a repeated one other than `to`, the last counts."""
        merged: dict[str, list[str]] = {}
        for spelling, values in given.items():
            for value in filter(None, as_list(values)):
                [name] = FieldNames(cls).read({spelling: value})
                merged.setdefault(name, []).append(value)
        return {name: values if name == "to" else values[-1] for name, values in merged.items()}


@router.post(
    "/alertmanager",
    summary="Send alerts from Prometheus Alertmanager or Grafana",
    status_code=202,
    response_model_exclude_none=True,
    responses=TOO_LARGE | documented({424: "Every `to` is suppressed."}),
)
async def receive_alerts(
    identity: IdentityDep,
    composer: ComposerDep,
    suppressions: SuppressionsDep,
    acceptor: AcceptorDep,
    parameters: Annotated[Parameters, Query()],
    body: Annotated[Any, json_like(AlertGroup), example(_EXAMPLE)],
) -> Reply:
    """Every call is a new notification: a reminder has the same body as the alert that it repeats."""
    client = client_of(identity)
    notification = await composer.compose(client.name, body, **dict(parameters))
    suppressed = await suppressions.of_contacts(client.name, notification.contacts)
    try:
        answer = await acceptor.accept_one(notification, Submitter(client))
    except OverRateError as error:
        # Alertmanager retries only after a 5xx.
        raise HttpError(503, str(error), RETRY_SOON) from None
    if len(suppressed) == len(notification.contacts):
        causes = "; ".join(map(_explain, suppressed))
        raise HttpError(424, f"Every `to` is suppressed, so {notification.id} will not be sent: {causes}")
    return Reply(id=notification.id, status=answer.status)


def _explain(entry: SuppressionView) -> str:
    cause = ": ".join(filter(None, (entry.reason, entry.detail)))
    return f"{entry.type}:{entry.value} ({cause}), which `DELETE /suppressions?id={entry.id}` lifts"
