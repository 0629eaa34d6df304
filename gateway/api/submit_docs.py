"""The OpenAPI description of POST /notifications, which FastAPI cannot derive from a bare endpoint."""

from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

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


def _email(address: str) -> list[dict[str, str]]:
    return [{"type": "email", "value": address}]


EXAMPLES = {
    "deferred": {
        "summary": "Queue an email",
        "value": {
            "id": "notif-123",
            "contacts": _email("user@example.com"),
            "message": "Ваш заказ обработан",
            "isImmediate": False,
        },
    },
    "immediate": {
        "summary": "Send an email before answering",
        "value": {
            "contacts": _email("user@example.com"),
            "subject": "Your sign-in code",
            "message": "Your code is 492817.",
            "html": "<p>Your code is <b>492817</b>.</p>",
            "isImmediate": True,
        },
    },
    "array": {
        "summary": "Queue one for each of several people",
        "value": [
            {"contacts": _email(address), "message": "Your invoice is ready.", "correlationId": "invoices"}
            for address in ("first@example.com", "second@example.com")
        ],
    },
}


def _ref(model: type[BaseModel]) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def _json(description: str, *models: type[BaseModel]) -> dict[str, Any]:
    schema = {"anyOf": [_ref(model) for model in models]} if len(models) > 1 else _ref(models[0])
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def describe_submit(document: dict[str, Any]) -> None:
    models = (Notification, Reply, Results, Problem)
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    document["components"]["schemas"].update(schemas["$defs"])
    responses: dict[Any, Any] = documented(
        _409="The id exists with other content.",
        _413="The body or the array is too large.",
        _429="The client is over its rate.",
        _415="The body is compressed.",
        _422="It is invalid or its channel is not configured; for an array, no item was accepted.",
    )
    responses[422]["content"] = responses[422]["content"] | _json("", Results)["content"]
    responses |= {
        200: _json("A provider has accepted it.", Reply),
        202: _json("It is stored and will be sent; for an array, every item was accepted.", Reply, Results),
        207: _json(
            "Some items were accepted. `Retry-After` says when to repeat those with a 429 or 503.", Results
        ),
        424: _json("It ended unsent.", Reply),
    }
    array = {"type": "array", "items": _ref(Notification), "minItems": 1, "maxItems": MAX_ARRAY_LENGTH}
    operation = {
        "tags": ["notifications"],
        "summary": "Send one notification or an array of them",
        "description": "The same id with the same content sends nothing more, and answers with its status.",
        "operationId": "submit",
        "security": [{"HTTPBearer": []}],
        "parameters": [
            {
                "name": "Idempotency-Key",
                "in": "header",
                "description": "Fills `id` for a single notification.",
                "schema": {"type": "string", "maxLength": MAX_ID_LENGTH},
            }
        ],
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {"schema": {"oneOf": [_ref(Notification), array]}, "examples": EXAMPLES}
            },
        },
        "responses": {str(code): response for code, response in sorted(responses.items())},
    }
    document["paths"]["/notifications"] = {"post": operation, **document["paths"]["/notifications"]}
