"""Listing, editing and previewing templates."""

from typing import Any

from fastapi import APIRouter, Response

from gateway.api.queries import ClientFilters, Text
from gateway.console.formats import link, pretty
from gateway.console.render import page, preview, redirect
from gateway.console.visit import Form, Visit, json_field
from shared.model.errors import InvalidInputError, NotFoundError
from shared.model.template import Parts

router = APIRouter()

_OVERRIDES = ("channels", "locales")


class Which(ClientFilters):
    name: Text | None = None
    cursor: Text | None = None


@router.get("/templates")
async def list_templates(visit: Visit) -> Response:
    found = await visit.runtime.templates.list(visit.owner, visit.filters(Which).cursor)
    return page(
        visit.request, "templates", found=found, owner=visit.owner, clients=list(await visit.clients())
    )


@router.get("/template")
async def edit(visit: Visit) -> Response:
    if not (name := visit.filters(Which).name):
        return _editor(visit, {})
    stored = await visit.runtime.templates.get(visit.owner, name)
    if stored is None:
        raise NotFoundError(f"The client {visit.owner} has no template with this name.")
    form = stored.model_dump(exclude_none=True)
    return _editor(visit, form | {field: pretty(form[field]) for field in _OVERRIDES if field in form})


@router.post("/template")
async def save(visit: Visit, form: Form) -> Response:
    await visit.runtime.keys.require_client(visit.owner)
    templates, name = visit.runtime.templates, visit.filters(Which).name
    try:
        if not name and await templates.get(visit.owner, form.get("name", "")):
            raise InvalidInputError.of("name", "is taken; open that template to change it")
        saved, _ = await templates.save(visit.owner, name or form.get("name", ""), _template(form))
    except InvalidInputError as error:
        return _editor(visit, form, str(error))
    url = link("/template", client=visit.owner, name=saved.name)
    return redirect(visit.request, url, f"Saved as version {saved.version}.")


@router.get("/template/preview")
async def empty_preview() -> Response:
    return preview()


@router.post("/template/preview")
async def preview_draft(visit: Visit, form: Form) -> Response:
    try:
        sample = {
            "data": json_field(form, "data"),
            "locale": form.get("locale"),
            "channel": form.get("channel"),
        }
        wording = await visit.runtime.templates.preview_draft(
            visit.owner, {"template": _template(form), **sample}
        )
    except InvalidInputError as error:
        return preview(422, error=str(error))
    return preview(wording=wording)


def _template(form: dict[str, str]) -> dict[str, Any]:
    return {part: form.get(part) for part in Parts.model_fields} | {
        field: json_field(form, field) for field in _OVERRIDES
    }


def _editor(visit: Visit, form: dict[str, Any], error: str | None = None) -> Response:
    context = {"form": form, "error": error, "owner": visit.owner, "channels": list(visit.runtime.channels)}
    return page(visit.request, "template", 422 if error else 200, **context)
