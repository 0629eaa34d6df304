"""Preferences as a person's own app sees them."""

from typing import Any

from pydantic import Field, TypeAdapter

from shared.features.preferences.changes import Choices
from shared.features.preferences.switches import Switches
from shared.features.recipients.views import quiet_hours_of
from shared.model.recipient import Preferences
from shared.model.request import QuietHours
from shared.model.views import View


class CategoryChoice(View):
    name: str
    label: str = Field(description="Its name, if it has no label.")
    description: str | None
    required: bool
    opt_in: bool
    channels: dict[str, bool] = Field(description="Whether it is on, for each channel that the person has.")


class OwnPreferences(View):
    preferences: Preferences = Field(description="What the person has chosen, by category and channel.")
    categories: list[CategoryChoice]
    time_zone: str | None
    quiet_hours: QuietHours | None


def own_change_schema() -> dict[str, Any]:
    """With no `$defs`, which an OpenAPI operation could not refer to."""
    choices, null = TypeAdapter(Choices).json_schema(), {"type": "null"}
    return choices | {
        "properties": {
            "preferences": choices,
            "timeZone": {"anyOf": [{"type": "string"}, null]},
            "quietHours": {"anyOf": [QuietHours.model_json_schema(), null]},
        }
    }


def categories_of(switches: Switches) -> list[CategoryChoice]:
    return [
        CategoryChoice(
            name=name,
            label=category.label or name,
            description=category.description,
            required=category.required,
            opt_in=category.opt_in,
            channels={channel: switches.is_on(name, channel) for channel in switches.channels_of(name)},
        )
        for name, category in switches.categories.items()
    ]


def own_view(switches: Switches) -> OwnPreferences:
    recipient = switches.person.recipient
    return OwnPreferences(
        preferences=switches.settings(),
        categories=categories_of(switches),
        time_zone=recipient.time_zone if recipient else None,
        quiet_hours=quiet_hours_of(recipient) if recipient else None,
    )
