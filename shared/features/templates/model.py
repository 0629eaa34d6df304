"""A template in its clean form, and how it is read from the forms people send."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import Field

from shared.channels.base import Channel
from shared.channels.contacts import channel_named
from shared.model.errors import ConflictError, InvalidInputError
from shared.model.fields import FieldNames, build, kind_of, printable, read_name, read_text
from shared.model.notification import MAX_HTML_LENGTH, MAX_MESSAGE_LENGTH, CamelModel
from shared.model.values import read_data, read_locale

MAX_SUBJECT_SOURCE_LENGTH = 10_000
MAX_LOCALES = 200
MAX_PUSH_KEYS = 100
MAX_TEMPLATE_BYTES = 2_000_000

Channels = Mapping[str, Channel]


class Parts(CamelModel):
    subject: str | None = Field(default=None, max_length=MAX_SUBJECT_SOURCE_LENGTH)
    text: str | None = Field(
        default=None, max_length=MAX_MESSAGE_LENGTH, description="By default, made from `html`."
    )
    html: str | None = Field(default=None, max_length=MAX_HTML_LENGTH, description="Variables are escaped.")


class Translation(Parts):
    channels: dict[str, Parts] | None = Field(default=None, description="Overrides, by channel.")


class Template(Translation):
    """Each part is Jinja source. `text` or `html` is required."""

    locales: dict[str, Translation] | None = Field(default=None, description="By language tag, as `pt-BR`.")
    push_data: list[str] | None = Field(
        default=None,
        max_length=MAX_PUSH_KEYS,
        description="The keys of `data` that a push carries. By default, none.",
    )

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)


class TemplateVersion(CamelModel, validate_by_name=True):
    name: str
    version: int
    created_at: datetime = Field(description="When this version was saved.")


class StoredTemplate(Template, TemplateVersion):
    pass


#: Says whether a change may go ahead, given the newest version: None if there is no such template.
Precondition = Callable[[int | None], bool]


class StaleVersionError(ConflictError):
    def __init__(self, newest: int | None, unchanged: TemplateVersion | None = None) -> None:
        super().__init__(
            f"The newest version is {newest}" if newest else "There is no template with this name"
        )
        self.newest = newest
        #: The newest version, if it already holds what was to be saved.
        self.unchanged = unchanged


class Sample(CamelModel):
    """What a preview is rendered for."""

    data: dict[str, Any] | None = None
    locale: str | None = None
    channel: str | None = Field(default=None, description="Applies this channel's overrides.")


class Draft(Sample):
    template: Template


_NAMES = {model: FieldNames(model) for model in (Parts, Translation, StoredTemplate, Sample, Draft)}


def read_template_name(value: Any) -> str:
    if name := read_name(value, "name"):
        return name
    raise InvalidInputError.of("name", "is empty")


def read_template(raw: Any, channels: Channels, path: str = "") -> Template:
    """What GET adds is ignored, so that its reply can be edited and sent back."""
    template = build(Template, _read_layer(raw, StoredTemplate, channels, path))
    if not (template.text or template.html):
        raise InvalidInputError.of(path + "text", "is required, unless there is `html`")
    if len(template.to_json().encode()) > MAX_TEMPLATE_BYTES:
        raise InvalidInputError.of("", f"The template is larger than {MAX_TEMPLATE_BYTES:,} bytes in all")
    return template


def read_sample[Read: Sample](raw: Any, channels: Channels, model: type[Read]) -> Read:
    fields = _NAMES[model].read(raw)
    fields["data"] = read_data(fields.get("data"), "data")
    fields["locale"] = read_locale(fields.get("locale", ""), "locale") or None
    fields["channel"] = _channel(fields["channel"], "channel", channels) if fields.get("channel") else None
    if "template" in fields:
        fields["template"] = read_template(fields["template"], channels, "template.")
    return build(model, fields)


def _read_layer(raw: Any, model: type[Parts], channels: Channels, path: str) -> dict[str, Any]:
    layer: dict[str, Any] = {}
    for name, value in _NAMES[model].read(raw, path).items():
        field = path + name
        if name in Parts.model_fields:
            layer[name] = source if (source := read_text(value, field)).strip() else None
        elif name == "channels":
            layer[name] = _read_layers(value, Parts, channels, field, partial(_channel, channels=channels))
        elif name == "locales":
            layer[name] = _read_layers(value, Translation, channels, field, read_locale)
        elif name == "pushData":
            layer[name] = _read_keys(value, field)
    return {name: value for name, value in layer.items() if value}


def _read_layers(
    raw: Any, model: type[Parts], channels: Channels, field: str, read_key: Callable[[str, str], str]
) -> dict[str, Any]:
    """Sorted, so that equal templates are stored as equal text."""
    if not isinstance(raw, dict):
        raise InvalidInputError.of(field, f"must be a JSON object, not {kind_of(raw)}")
    if len(raw) > MAX_LOCALES:
        raise InvalidInputError.of(field, f"has more than {MAX_LOCALES} items")
    layers = {}
    for spelling, value in raw.items():
        path = f"{field}.{printable(spelling, 40)}"
        key = read_key(spelling, path)
        if not key or key in layers:
            raise InvalidInputError.of(path, "is given twice" if key else "has an empty name")
        layers[key] = {} if value is None else _read_layer(value, model, channels, path + ".")
    return {key: layers[key] for key in sorted(layers) if layers[key]}


def _read_keys(raw: Any, field: str) -> list[str]:
    """One key may stand for an array of one."""
    if not isinstance(raw, list | str):
        raise InvalidInputError.of(field, f"must be an array of keys of `data`, not {kind_of(raw)}")
    keys = (read_text(key, field).strip() for key in (raw if isinstance(raw, list) else [raw]))
    return list(dict.fromkeys(filter(None, keys)))


def _channel(value: Any, field: str, channels: Channels) -> str:
    return channel_named(read_text(value, field).strip().lower(), channels, field).name
