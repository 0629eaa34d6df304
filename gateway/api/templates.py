"""Saving, reading and previewing templates."""

from typing import Annotated, Any

from fastapi import Path, Query, Response
from pydantic import Field

from gateway.http.auth import ClientName, ExistingClientName
from gateway.http.bodies import api_router, example, json_like
from gateway.http.parameters import ONLY_CLIENT, Paging
from gateway.http.preconditions import ETAG_HEADER, IfMatch, etag
from gateway.http.problems import NO_SUCH_CLIENT, TOO_LARGE, documented
from gateway.http.services import TemplatesDep
from shared.features.templates.model import Draft, Sample, StoredTemplate, Template, TemplateVersion
from shared.model.errors import NotFoundError
from shared.model.filters import ClientFilters
from shared.model.notification import Wording
from shared.model.views import Page

router = api_router("templates", "/templates")

_MISSING = documented({404: "This client has no such template."})
_STALE = documented({412: "`If-Match` or `If-None-Match` does not hold. Nothing was changed."})
_SAVED = {200: ETAG_HEADER, 201: {"model": TemplateVersion, "description": "The name is new.", **ETAG_HEADER}}
_TEMPLATE = {"subject": "Order {{ order }} has shipped", "text": "Hello {{ name }}, it is on its way."}
_SAMPLE = {"data": {"name": "Ana", "order": 1042}}

Name = Annotated[str, Path(examples=["order-shipped"])]
TemplateBody = Annotated[Any, json_like(Template), example(_TEMPLATE)]
DraftBody = Annotated[Any, json_like(Draft, may_be_empty=True), example({"template": _TEMPLATE, **_SAMPLE})]
SampleBody = Annotated[Any, json_like(Sample, may_be_empty=True), example(_SAMPLE)]


class VersionQuery(ClientFilters):
    version: int | None = Field(default=None, ge=1, lt=2**31, description="By default, the newest.")


def _missing(version: int | None = None) -> NotFoundError:
    return NotFoundError(f"There is no template with this name{' and version' if version else ''}.")


@router.get("", summary="List templates by name")
async def list_templates(
    client: ClientName, templates: TemplatesDep, paging: Annotated[Paging, Query()]
) -> Page[TemplateVersion]:
    return await templates.list(client, paging.cursor, paging.limit)


@router.post("/preview", summary="Render a template without saving it", responses=TOO_LARGE)
async def preview_draft(client: ClientName, templates: TemplatesDep, body: DraftBody) -> Wording:
    return await templates.preview_draft(client, body)


@router.put(
    "/{name}",
    summary="Save a template as its next version",
    dependencies=[ONLY_CLIENT],
    responses=_SAVED | _STALE | TOO_LARGE | NO_SUCH_CLIENT,
)
async def save_template(
    client: ExistingClientName,
    templates: TemplatesDep,
    name: Name,
    body: TemplateBody,
    precondition: IfMatch,
    response: Response,
) -> TemplateVersion:
    """The same content again makes no new version."""
    saved, is_new = await templates.save(client, name, body, precondition)
    response.headers["ETag"] = etag(saved.version)
    response.status_code = 201 if is_new else 200
    return saved


@router.get(
    "/{name}",
    summary="Show a template",
    responses={200: ETAG_HEADER} | _MISSING,
    response_model_exclude_none=True,
)
async def show_template(
    client: ClientName,
    templates: TemplatesDep,
    name: Name,
    query: Annotated[VersionQuery, Query()],
    response: Response,
) -> StoredTemplate:
    if template := await templates.get(client, name, query.version):
        response.headers["ETag"] = etag(template.version)
        return template
    raise _missing(query.version)


@router.delete(
    "/{name}",
    summary="Delete a template",
    status_code=204,
    dependencies=[ONLY_CLIENT],
    responses=_MISSING | _STALE,
)
async def delete_template(
    client: ClientName, templates: TemplatesDep, name: Name, precondition: IfMatch
) -> None:
    """Notifications that were accepted with it are still sent."""
    if not await templates.delete(client, name, precondition):
        raise _missing()


@router.post(
    "/{name}/preview", summary="Render a saved template without sending it", responses=_MISSING | TOO_LARGE
)
async def preview_template(
    client: ClientName,
    templates: TemplatesDep,
    name: Name,
    query: Annotated[VersionQuery, Query()],
    body: SampleBody = None,
) -> Wording:
    if wording := await templates.preview(client, name, body, query.version):
        return wording
    raise _missing(query.version)
