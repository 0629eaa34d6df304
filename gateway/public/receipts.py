"""Providers' delivery receipts."""

from fastapi import APIRouter, Request, Response

from gateway.http.bodies import ReadBody
from gateway.http.services import DatabaseDep, ProvidersDep, SuppressionsDep
from shared.features.notifications.receipts import record_receipt
from shared.model.errors import NotFoundError
from shared.model.keys import is_key

router = APIRouter(include_in_schema=False)

MAX_RECEIPT_BYTES = 64 * 1024


@router.post("/receipts/{channel}/{key}/{contact:int}")
async def receive_receipt(
    request: Request,
    providers: ProvidersDep,
    database: DatabaseDep,
    suppressions: SuppressionsDep,
    read: ReadBody,
    channel: str,
    key: str,
    contact: int,
) -> Response:
    if channel not in providers or not is_key(key):
        raise NotFoundError("This is not the address of a receipt")
    path = f"/receipts/{channel}/{key}/{contact}" + (f"?{request.url.query}" if request.url.query else "")
    body = await read(MAX_RECEIPT_BYTES)
    receipt = providers[channel].read_receipt(path, request.headers, body)
    await record_receipt(database, suppressions, key, contact, receipt)
    return Response()
