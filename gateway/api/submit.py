"""POST /notifications."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from gateway.http.auth import client_of, clients_named, identify
from gateway.http.connections import BODY_HAS_ARRIVED
from gateway.http.key_checks import KeyChecks
from gateway.http.limits import Load, Reservation, check_array_length
from gateway.http.problems import EXPECTED, HttpError, problem_of, problem_response
from shared.features.capacity.decoding import is_light
from shared.features.capacity.threads import in_thread
from shared.features.notifications.accept import Acceptor
from shared.features.notifications.arrays import ArrayIntake
from shared.features.notifications.inline import Accepted
from shared.features.notifications.rows import Submitter
from shared.features.notifications.store import Lookup
from shared.features.notifications.validate import take_idempotency_key
from shared.lifecycle.flow import Source
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import InvalidInputError, MalformedBodyError, OverRateError, StoreUnavailableError
from shared.model.intake import decode_without_repeats
from shared.model.json_array import is_array, split_array
from shared.model.notification import Notification
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import read_traceparent


def code_of(status: Status) -> int:
    return 200 if status is Status.SENT else 202 if status in UNFINISHED else 424


@dataclass
class Submit:
    """A bare ASGI endpoint: FastAPI's dependency and model machinery would double the cost of a request."""

    keys: KeyChecks
    validate: Callable[[Any], Notification]
    acceptor: Acceptor
    lookup: Lookup
    metrics: Metrics
    load: Load

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._submit(scope, receive)
        except EXPECTED as error:
            response = problem_response(error)
        self.metrics.requests(response.status_code).inc()
        await response(scope, receive, send)

    async def _submit(self, scope: Scope, receive: Receive) -> Response:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        client = client_of(
            await identify(self.keys, headers.get(b"authorization", b"").decode(errors="replace"))
        )
        if scope["query_string"] and clients_named(Request(scope)):
            raise InvalidInputError.of("client", "does not apply to sending; use that client's own key")

        async def is_listening() -> bool:
            return not await Request(scope, receive).is_disconnected()

        submitter = Submitter(
            client, read_traceparent(headers.get(b"traceparent", b"").decode("latin-1")), is_listening
        )
        with Reservation(self.load, client.name) as reservation:
            if headers.get(b"content-encoding", b"identity").lower() != b"identity":
                raise HttpError(415, "A compressed body is not supported; send plain JSON.")
            if BODY_HAS_ARRIVED in scope:
                body = await reservation.read_arrived_body(receive)
            else:
                body = await reservation.read_body(receive, int(headers.get(b"content-length", 0)))
            idempotency_key = headers.get(b"idempotency-key")
            light = is_light(body)
            if not is_array(body):
                reservation.add_notifications(1)
                if light:
                    return await self._submit_one(self._read(body), idempotency_key, submitter)
                async with self.load.decoding.read(client.name, body, self._read) as notification:
                    del body
                    return await self._submit_one(notification, idempotency_key, submitter)
            items = split_array(body) if light else await in_thread(client.name, split_array, body)
            del body
            if idempotency_key:
                raise InvalidInputError.of(
                    "Idempotency-Key", "does not apply to an array; give each item an `id`"
                )
            check_array_length(len(items))
            reservation.add_notifications(len(items))
            return await self._submit_array(items, submitter._replace(source=Source.ARRAY), light=light)

    def _read(self, body: bytes) -> Notification:
        return self.validate(decode_without_repeats(body))

    async def _submit_one(
        self, notification: Notification, idempotency_key: bytes | None, submitter: Submitter
    ) -> Response:
        if idempotency_key:
            take_idempotency_key(notification, idempotency_key.decode(errors="surrogateescape"))
        answer = await self.acceptor.accept_one(notification, submitter)
        return _json(code_of(answer.status), _reply(notification.id, answer))

    async def _submit_array(self, items: list[bytes], submitter: Submitter, *, light: bool) -> Response:
        intake = ArrayIntake(self.acceptor, self.validate, self.load.decoding, submitter)
        outcomes = await intake.accept(items, is_light=light)
        results = [
            {"code": code_of(answer.status), **_reply(item_id, answer)}
            if isinstance(answer, Accepted)
            else _error_result(item_id, answer)
            for item_id, answer in outcomes
        ]
        if conflicts := [result for result in results if result["code"] == 409]:
            await self._add_existing(conflicts, submitter.client.name)
        accepted = sum(result["code"] < 300 for result in results)
        answers = [
            answer for _, answer in outcomes if not isinstance(answer, InvalidInputError | MalformedBodyError)
        ]
        for_later = [
            answer for answer in answers if isinstance(answer, StoreUnavailableError | OverRateError)
        ]
        if for_later and len(for_later) == len(answers):
            raise for_later[0]
        code = 202 if accepted == len(items) else 207 if accepted else 422
        response = _json(code, {"results": results})
        if for_later:
            seconds = max(each.retry_after if isinstance(each, OverRateError) else 1 for each in for_later)
            response.headers["Retry-After"] = str(math.ceil(seconds))
        return response

    async def _add_existing(self, conflicts: list[dict[str, Any]], client: str) -> None:
        # The other items are stored by now, and their results must not be lost.
        with suppress(StoreUnavailableError):
            statuses = await self.lookup.statuses(client, [result["id"] for result in conflicts])
            for result in conflicts:
                if status := statuses.get(result["id"]):
                    result["existing"] = {"code": code_of(status), "status": status}


def _json(code: int, reply: dict[str, Any]) -> Response:
    return Response(to_json(reply), code, media_type="application/json")


def _reply(notification_id: str | None, answer: Accepted) -> dict[str, Any]:
    reply: dict[str, Any] = {"id": notification_id, "status": answer.status}
    if answer.error:
        reply["detail"] = answer.error
    if answer.repeated:
        reply["repeated"] = True
    return reply


def _error_result(notification_id: str | None, error: Exception) -> dict[str, Any]:
    problem = problem_of(error)
    return {"id": notification_id, "code": problem.status, "error": problem.model_dump(exclude_none=True)}
