"""Saving, reading and previewing templates."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from gateway.http.auth import Client, KnownClient
from gateway.http.bodies import JsonBody, OptionalJsonBody, body_schema
from gateway.http.parameters import ONLY_CLIENT, ClientFilters, Limit, Services, Text
from gateway.http.preconditions import ETAG_HEADER, IfMatch, etag
from gateway.http.problems import NO_SUCH_CLIENT, RefusedError, documented
from shared.features.templates.model import (
    Draft,
    Sample,
    StaleVersionError,
    StoredTemplate,
    Template,
    TemplateVersion,
)
from shared.model.notification import Wording
from shared.model.views import Page

router = APIRouter(prefix="/templates", tags=["templates"], responses=documented(_422="It is invalid."))

Name = Annotated[str, Path(examples=["order-shipped"])]

_MISSING = documented(_404="This client has no such template.")
_UNREADABLE = documented(_400="The body is not JSON.", _413="The body is too large.")
_STALE = documented(_412="`If-Match` or `If-None-Match` does not hold. Nothing was changed.")
_EXAMPLE = {"subject": "Order {{ order }} has shipped", "text": "Hello {{ name }}, it is on its way."}
_DATA = {"name": "Ana", "order": 1042}
_TEMPLATE_SCHEMA = body_schema(Template, _EXAMPLE)


class Paging(ClientFilters):
    cursor: Text | None = None
    limit: Limit = 200


class Which(ClientFilters):
    version: int | None = Field(default=None, ge=1, lt=2**31, description="By default, the newest.")


def _draft_schema() -> dict[str, Any]:
    """No reply holds a bare Template, so it is not among the document's components."""
    extra = body_schema(Draft, {"template": _EXAMPLE, "data": _DATA})
    draft, template = (
        each["requestBody"]["content"]["application/json"]["schema"] for each in (extra, _TEMPLATE_SCHEMA)
    )
    draft["properties"]["template"] = template
    return extra


def _missing(version: int | None = None) -> RefusedError:
    return RefusedError(404, f"There is no template with this name{' and version' if version else ''}.")


@contextmanager
def _stale_as_412() -> Iterator[None]:
    try:
        yield
    except StaleVersionError as error:
        detail = f"{error}, so If-Match or If-None-Match does not hold. Nothing was changed."
        raise RefusedError(412, detail) from None


@router.get("", summary="List templates by name", operation_id="listTemplates")
async def list_templates(
    client: Client, runtime: Services, paging: Annotated[Paging, Query()]
) -> Page[TemplateVersion]:
    return await runtime.templates.list(client, paging.cursor, paging.limit)


@router.post(
    "/preview",
    summary="Render a template without saving it",
    operation_id="previewDraft",
    responses=_UNREADABLE,
    openapi_extra=_draft_schema(),
)
async def preview_draft(client: Client, runtime: Services, raw: OptionalJsonBody) -> Wording:
    return await runtime.templates.preview_draft(client, raw)


@router.put(
    "/{name}",
    summary="Save a template as its next version",
    operation_id="saveTemplate",
    dependencies=[ONLY_CLIENT],
    responses={
        200: ETAG_HEADER,
        201: {"model": TemplateVersion, "description": "The name is new.", **ETAG_HEADER},
    }
    | _STALE
    | _UNREADABLE
    | NO_SUCH_CLIENT,
    openapi_extra=_TEMPLATE_SCHEMA,
)
async def save_template(
    client: KnownClient,
    runtime: Services,
    name: Name,
    raw: JsonBody,
    precondition: IfMatch,
    response: Response,
) -> TemplateVersion:
    """The same content again makes no new version."""
    with _stale_as_412():
        saved, is_new = await runtime.templates.save(client, name, raw, precondition)
    response.headers["ETag"] = etag(saved.version)
    response.status_code = 201 if is_new else 200
    return saved


@router.get(
    "/{name}",
    summary="Show a template",
    operation_id="showTemplate",
    responses={200: ETAG_HEADER} | _MISSING,
    response_model_exclude_none=True,
)
async def show_template(
    client: Client, runtime: Services, name: Name, which: Annotated[Which, Query()], response: Response
) -> StoredTemplate:
    if template := await runtime.templates.get(client, name, which.version):
        response.headers["ETag"] = etag(template.version)
        return template
    raise _missing(which.version)


@router.delete(
    "/{name}",
    summary="Delete a template",
    operation_id="deleteTemplate",
    status_code=204,
    dependencies=[ONLY_CLIENT],
    responses=_MISSING | _STALE,
)
async def delete_template(client: Client, runtime: Services, name: Name, precondition: IfMatch) -> None:
    """Notifications that were accepted with it are still sent."""
    with _stale_as_412():
        existed = await runtime.templates.delete(client, name, precondition)
    if not existed:
        raise _missing()


@router.post(
    "/{name}/preview",
    summary="Render a saved template without sending it",
    operation_id="previewTemplate",
    responses=_MISSING | _UNREADABLE,
    openapi_extra=body_schema(Sample, {"data": _DATA}, required=False),
)
async def preview_template(
    client: Client, runtime: Services, name: Name, which: Annotated[Which, Query()], raw: OptionalJsonBody
) -> Wording:
    if wording := await runtime.templates.preview(client, name, raw, which.version):
        return wording
    raise _missing(which.version)
