"""What the features answer with. HTTP, the console and the CLI's `--json` all show these."""

from collections.abc import Callable, Sequence

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class View(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Page[Item](View):
    items: list[Item]
    next_cursor: str | None = Field(description="Pass it as `cursor` for the next page.")


def paged[Row, Item](
    rows: Sequence[Row], limit: int, cursor: Callable[[Row], str], view: Callable[[Row], Item]
) -> Page[Item]:
    """`rows` were fetched with one more than `limit`, which tells whether there is a next page."""
    shown = rows[:limit]
    return Page(items=list(map(view, shown)), next_cursor=cursor(shown[-1]) if len(rows) > limit else None)
