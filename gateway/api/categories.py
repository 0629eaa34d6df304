"""Categories."""

from typing import Annotated, Any

from fastapi import Path, Query, Response

from gateway.http.auth import ClientName, ExistingClientName
from gateway.http.bodies import api_router, example, json_like
from gateway.http.parameters import ONLY_CLIENT, Paging
from gateway.http.problems import NO_SUCH_CLIENT, TOO_LARGE, documented
from gateway.http.services import CategoriesDep
from shared.features.categories.model import CategoryView, NewCategory
from shared.model.views import Page

router = api_router("categories", "/categories")

Name = Annotated[str, Path(examples=["comments"])]
_MISSING = documented({404: "This client has no such category."})
_Body = Annotated[Any, json_like(NewCategory), example({"label": "Comments", "channels": ["email"]})]


@router.get("", summary="List categories by name")
async def list_categories(
    client: ClientName, categories: CategoriesDep, paging: Annotated[Paging, Query()]
) -> Page[CategoryView]:
    return await categories.page(client, paging.cursor or "", paging.limit)


@router.put(
    "/{name}",
    summary="Define a category",
    dependencies=[ONLY_CLIENT],
    responses={201: {"model": CategoryView, "description": "The name is new."}} | TOO_LARGE | NO_SUCH_CLIENT,
)
async def save_category(
    client: ExistingClientName, categories: CategoriesDep, name: Name, body: _Body, response: Response
) -> CategoryView:
    saved, is_new = await categories.save(client, name, body)
    response.status_code = 201 if is_new else 200
    return saved


@router.get("/{name}", summary="Show a category", responses=_MISSING)
async def show_category(client: ClientName, categories: CategoriesDep, name: Name) -> CategoryView:
    return await categories.get(client, name)


@router.delete(
    "/{name}", summary="Delete a category", status_code=204, dependencies=[ONLY_CLIENT], responses=_MISSING
)
async def delete_category(client: ClientName, categories: CategoriesDep, name: Name) -> None:
    """Its name can still be used, with no rules. People's preferences for it stay."""
    await categories.delete(client, name)
