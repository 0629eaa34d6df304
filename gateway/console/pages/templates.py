"""Listing, editing and previewing templates."""

import re
from typing import Any

from fastapi import APIRouter, Response

from gateway.console.formats import link, pretty
from gateway.console.render import page, preview, redirect
from gateway.console.visit import Visit, json_field
from gateway.http.services import KeysDep, TemplatesDep
from shared.features.capacity.threads import in_thread
from shared.features.templates.model import Parts, StaleVersionError, StoredTemplate
from shared.model.errors import InvalidInputError, NotFoundError
from shared.model.filters import ClientFilters, Text
from shared.model.intake import refuse_repeated_keys

router = APIRouter()

_OVERRIDES = ("channels", "locales")
_FIELDS = (*Parts.model_fields, *_OVERRIDES, "pushData")


class TemplateQuery(ClientFilters):
    name: Text | None = None
    cursor: Text | None = None


@router.get("/templates")
async def list_templates(visit: Visit, templates: TemplatesDep) -> Response:
    found = await templates.list(visit.owner, visit.filters(TemplateQuery).cursor)
    return page(
        visit.request, "templates", found=found, owner=visit.owner, clients=list(await visit.clients())
    )


@router.get("/template")
async def edit(visit: Visit, templates: TemplatesDep) -> Response:
    if not (name := visit.filters(TemplateQuery).name):
        return _editor(visit, {})
    stored = await templates.get(visit.owner, name)
    if stored is None:
        raise NotFoundError(f"The client {visit.owner} has no template with this name.")
    return _editor(visit, _form_of(stored) | {"version": stored.version})


@router.post("/template")
async def save(visit: Visit, keys: KeysDep, templates: TemplatesDep) -> Response:
    await keys.require_client(visit.owner)
    opened, form = visit.filters(TemplateQuery).name, visit.form
    name = opened or form.get("name", "")
    # `replace` is the button that is offered after a refusal. 0 stands for "does not exist".
    expected = form.get("replace", form.get("version") if opened else "0")
    try:
        base = await templates.get(visit.owner, name, _version(form)) if opened else None
        template = await in_thread(visit.owner, _template, form, base)
        saved, _ = await templates.save(
            visit.owner, name, template, lambda newest: expected in (None, str(newest or 0))
        )
    except InvalidInputError as error:
        return _editor(visit, form, 422, error=str(error))
    except StaleVersionError as error:
        if not (opened and error.unchanged):
            conflict = {"name": name, "version": error.newest or 0}
            return _editor(visit, form, 409, error=_conflict(error, is_new=not opened), conflict=conflict)
        # As after a double click on Save.
        saved = error.unchanged
    url = link("/template", client=visit.owner, name=saved.name)
    return redirect(visit.request, url, f"Saved as version {saved.version}.")


@router.get("/template/preview")
async def empty_preview() -> Response:
    return preview()


@router.post("/template/preview")
async def preview_draft(visit: Visit, templates: TemplatesDep) -> Response:
    form = visit.form
    try:
        data = await in_thread(visit.owner, _json, form, "data")
        template = await in_thread(visit.owner, _template, form, None)
        sample = {"data": data, "locale": form.get("locale"), "channel": form.get("channel")}
        wording = await templates.preview_draft(visit.owner, {"template": template, **sample})
    except InvalidInputError as error:
        return preview(422, error=str(error))
    return preview(wording=wording)


def _version(form: dict[str, str]) -> int | None:
    return int(form["version"]) if re.fullmatch("[0-9]{1,9}", form.get("version", "")) else None


def _form_of(stored: StoredTemplate) -> dict[str, str]:
    """The boxes as a browser sends them back if they are not edited."""
    fields = stored.model_dump(exclude_none=True)
    return (
        {part: re.sub("\r\n?", "\n", fields.get(part, "")) for part in Parts.model_fields}
        | {field: pretty(fields[field]) if field in fields else "" for field in _OVERRIDES}
        | {"pushData": " ".join(", ".join(stored.push_data or ()).split())}
    )


def _template(form: dict[str, str], base: StoredTemplate | None) -> dict[str, Any]:
    """`base` is the version that was opened. A form cannot hold all of its line breaks, or every key."""
    stored, shown = (base.model_dump(exclude_none=True), _form_of(base)) if base else ({}, {})
    template: dict[str, Any] = {}
    for field in _FIELDS:
        typed = form.get(field)
        if typed is None or typed == shown.get(field):
            template[field] = stored.get(field)
        elif field in _OVERRIDES:
            template[field] = _json(form, field)
        elif field == "pushData":
            template[field] = _json(form, field) if typed.lstrip().startswith("[") else typed.split(",")
        else:
            before = stored.get(field, "")
            template[field] = (
                typed.replace("\n", "\r\n") if 0 < before.count("\n") == before.count("\r\n") else typed
            )
    return template


def _json(form: dict[str, str], field: str) -> Any:
    value = json_field(form, field)
    if value:
        refuse_repeated_keys(form[field].encode(), field)
    return value


def _conflict(error: StaleVersionError, *, is_new: bool) -> str:
    if error.newest is None:
        cause = "This template was deleted while you were editing it."
    elif is_new:
        cause = "This name is taken. Choose another, or open that template to change it."
    else:
        cause = f"Version {error.newest} was saved while you were editing."
    return f"Not saved. {cause} What you typed is still below."


def _editor(visit: Visit, form: dict[str, Any], status: int = 200, **context: Any) -> Response:
    return page(visit.request, "template", status, form=form, owner=visit.owner, **context)
