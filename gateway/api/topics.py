"""Topics and their members."""

from typing import Annotated, Any

from fastapi import Depends, Path, Query, Response

from gateway.http.auth import ClientName
from gateway.http.bodies import NO_BODY, api_router, exact, example, json_like
from gateway.http.parameters import ONLY_CLIENT, Paging
from gateway.http.problems import TOO_LARGE, documented
from gateway.http.services import RecipientsDep, TopicsDep
from shared.features.recipients.topics import Topic, read_ids, read_topic, unknown_recipients
from shared.features.recipients.views import RecipientQuery, RecipientView
from shared.model.errors import NotFoundError
from shared.model.intake import MAX_ARRAY_LENGTH
from shared.model.views import Page, View

router = api_router("topics", "/topics")


async def _name(name: Annotated[str, Path(examples=["ticket:1042"])]) -> str:
    return read_topic(name, "name")


Name = Annotated[str, Depends(_name)]
_Ids = Annotated[Any, json_like(list[str]), example(["user-42"])]


class Added(View):
    added: int
    """Those who were not members yet."""


class Removed(View):
    removed: int


@router.get("", summary="List topics by name")
async def list_topics(
    client: ClientName, topics: TopicsDep, paging: Annotated[Paging, Query()]
) -> Page[Topic]:
    return await topics.page(client, paging.cursor or "", paging.limit)


@router.delete(
    "/{name}",
    summary="Remove every member",
    status_code=204,
    dependencies=[ONLY_CLIENT, NO_BODY],
    responses=documented({404: "It has no member."}),
)
async def delete_topic(client: ClientName, topics: TopicsDep, name: Name) -> None:
    if not await topics.remove(client, name):
        raise NotFoundError("There is no topic with this name")


@router.get("/{name}/recipients", summary="List a topic's members by id", response_model=Page[RecipientView])
async def list_members(
    client: ClientName, recipients: RecipientsDep, name: Name, paging: Annotated[Paging, Query()]
) -> Response:
    return exact(
        await recipients.page(client, RecipientQuery(topic=name, cursor=paging.cursor, limit=paging.limit))
    )


@router.post("/{name}/recipients", summary="Add members", dependencies=[ONLY_CLIENT], responses=TOO_LARGE)
async def add_members(
    client: ClientName, topics: TopicsDep, recipients: RecipientsDep, name: Name, body: _Ids
) -> Added:
    """If any id is unknown, none is added."""
    ids = read_ids(body, "ids", MAX_ARRAY_LENGTH)
    if unknown := await recipients.store.unknown(client, ids):
        raise unknown_recipients(unknown, "ids")
    return Added(added=await topics.add(client, name, ids))


@router.delete(
    "/{name}/recipients", summary="Remove members", dependencies=[ONLY_CLIENT], responses=TOO_LARGE
)
async def remove_members(client: ClientName, topics: TopicsDep, name: Name, body: _Ids) -> Removed:
    return Removed(removed=await topics.remove(client, name, read_ids(body, "ids", MAX_ARRAY_LENGTH)))
