"""The request and the replies of POST /notifications, for the OpenAPI document."""

from typing import Annotated

from fastapi import Body, Header
from pydantic import BaseModel, Field

from gateway.http.problems import Problem, documented
from shared.lifecycle.states import Status
from shared.model.intake import MAX_ARRAY_LENGTH
from shared.model.notification import MAX_ID_LENGTH
from shared.model.request import Notification


class Reply(BaseModel):
    id: str
    status: Status
    detail: str | None = Field(default=None, description="The latest failure, if there was one.")
    repeated: bool = Field(default=False, description="The id was known, and nothing new was stored.")


class Existing(BaseModel):
    code: int
    status: Status


class ItemResult(BaseModel):
    id: str | None
    code: int = Field(description="The code that this item would have had on its own.")
    status: Status | None = None
    detail: str | None = None
    repeated: bool = False
    error: Problem | None = None
    existing: Existing | None = Field(default=None, description="For a 409, the one that holds the id.")


class Results(BaseModel):
    results: list[ItemResult] = Field(description="In the order of the request.")


_EMAIL = {"contacts": [{"type": "email", "value": "user@example.com"}], "message": "Your order has shipped."}
_EXAMPLES = {
    "deferred": {"summary": "Queue an email", "value": {"id": "notif-123", **_EMAIL}},
    "immediate": {"summary": "Send an email before answering", "value": {**_EMAIL, "isImmediate": True}},
    "array": {"summary": "Queue several", "value": [_EMAIL, {**_EMAIL, "message": "Your invoice is ready."}]},
}
SUBMIT_RESPONSES = documented(
    {
        409: "The id exists with other content.",
        413: "The body or the array is too large.",
        415: "The body is compressed.",
        422: "It is invalid or its channel is not configured; for an array, no item was accepted.",
        429: "The client is over its rate.",
    }
)
SUBMIT_RESPONSES |= {
    200: {"model": Reply, "description": "A provider has accepted it."},
    202: {"model": Reply | Results, "description": "It will be sent; for an array, every item was accepted."},
    207: {"model": Results, "description": "Some were accepted. Repeat a 429 or 503 after `Retry-After`."},
    424: {"model": Reply, "description": "It ended unsent."},
}
SUBMIT_RESPONSES[422]["model"] = Results
_Array = Annotated[list[Notification], Field(min_length=1, max_length=MAX_ARRAY_LENGTH)]
SubmitBody = Annotated[Notification | _Array, Body(openapi_examples=_EXAMPLES)]
_KEY = Header(alias="Idempotency-Key", max_length=MAX_ID_LENGTH, description="Fills a single item's `id`.")
IdempotencyKey = Annotated[str | None, _KEY]
