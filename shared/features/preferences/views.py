"""Preferences as a person's own app sees them."""

from pydantic import Field

from shared.features.preferences.switches import Switches
from shared.model.recipient import Preferences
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
    )
