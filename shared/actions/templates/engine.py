"""Chooses a template's parts and renders them. Only the child process imports this: see `sandbox`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from minijinja import Environment, TemplateError

from shared.actions.templates.missing import FUNCTIONS, STRICT_FILTERS, TOP, guarded, preamble
from shared.model.errors import InvalidInputError

#: Stops an ordinary runaway loop in milliseconds, without the cost of a new process.
FUEL = 3_000_000

_PARTS = ("subject", "text", "html")

#: The path of a part, such as `locales.pt.channels.sms.text`, for the subject, the text and the HTML.
_Choice = tuple[str | None, ...]


class Compiled:
    def __init__(self, body: bytes, limits: Sequence[int]) -> None:
        """`limits` are the longest subject, text and HTML that may come out."""
        self._sources = dict(_sources_in(json.loads(body), ""))
        self._limits = limits
        #: For each part that has been loaded, whether it names a dict's method.
        self._loaded: dict[str, bool] = {}
        self._environment = Environment(
            fuel=FUEL,
            filters=STRICT_FILTERS,
            auto_escape_callback=lambda path: path.endswith("html"),
            # No part has this name, and there is no loader, so nothing can be included.
            path_join_callback=lambda name, parent: "",
            finalizer=_printed,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.undefined_behavior = "semi_strict"  # type: ignore[assignment]
        self._environment.remove_global("debug")

    def check(self) -> None:
        for path in self._sources:
            try:
                self._load(path)
            except TemplateError as error:
                raise InvalidInputError.of(path, f"line {error.line}: {error.detail}") from None

    def render(self, locale: str, channels: Sequence[str], data: dict[str, Any]) -> dict[str, Any]:
        """A wording for each channel with an override, and one under "" if any channel has none."""
        common = self._choose(locale, "")
        choices = {}
        for channel in channels:
            choice = self._choose(locale, channel)
            choices["" if choice == common else channel] = choice
        return {channel: self._wording(choice, data) for channel, choice in choices.items()}

    def _choose(self, locale: str, channel: str) -> _Choice:
        """The text and the HTML come from one layer, so that they never say different things."""
        subject = None
        body: _Choice = ()
        for layer in _layers(locale, channel):
            paths = [path if (path := layer + part) in self._sources else None for part in _PARTS]
            subject = subject or paths[0]
            if not body and any(paths[1:]):
                body = tuple(paths[1:])
        return (subject, *body)

    def _wording(self, choice: _Choice, data: dict[str, Any]) -> dict[str, str | None]:
        subject, text, html = (
            self._part(path, limit, data) if path else ""
            for path, limit in zip(choice, self._limits, strict=True)
        )
        if html and not text:
            text = _text_of(html)
        if not text:
            raise InvalidInputError.of("template", f"`{choice[1] or choice[2]}` gives no text with this data")
        return {"subject": subject or None, "message": text, "html": html or None}

    def _part(self, path: str, limit: int, data: dict[str, Any]) -> str:
        try:
            self._load(path)
            data = guarded(data) if self._loaded[path] else data
            output = self._environment.render_template(path, **data).strip()
        except TemplateError as error:
            raise _refusal(path, error) from None
        except MemoryError:
            raise
        except Exception as error:
            # From a method of the data, as in `items.pop(99)`.
            raise InvalidInputError.of("template", f"`{path}`: {error!s:.200}") from None
        if path.endswith("subject"):
            output = " ".join(output.split())
        if len(output) > limit:
            raise InvalidInputError.of("template", f"`{path}` comes out longer than {limit:,} characters")
        if "\x00" in output:
            raise InvalidInputError.of("template", f"`{path}` comes out with a NUL character (\\u0000)")
        return output

    def _load(self, path: str) -> None:
        if path not in self._loaded:
            start = preamble(self._sources[path])
            self._environment.add_template(path, start + self._sources[path])
            self._loaded[path] = bool(start)


def _sources_in(layer: dict[str, Any], path: str) -> Iterator[tuple[str, str]]:
    for name, value in layer.items():
        if isinstance(value, str):
            yield path + name, value
        else:
            yield from _sources_in(value, f"{path}{name}.")


def _layers(locale: str, channel: str) -> Iterator[str]:
    """Best first. The reader's language matters more than the channel."""
    while True:
        translation = f"locales.{locale}." if locale else ""
        if channel:
            yield f"{translation}channels.{channel}."
        yield translation
        if not locale:
            return
        locale = locale.rpartition("-")[0]


def _printed(value: Any) -> Any:
    if callable(value):
        # A missing key such as `name.title` finds the text's method of that name.
        raise LookupError(f"`{value.__name__}` is undefined")
    if isinstance(value, str) and value in FUNCTIONS:
        raise LookupError(f"`{FUNCTIONS[value]}` is undefined")
    return "" if value is None else NotImplemented


def _text_of(html: str) -> str:
    # Imported here: it would triple the start-up time of the process.
    from shared.model.html_text import text_of_html

    try:
        return text_of_html(html)
    except InvalidInputError:
        return ""


def _refusal(path: str, error: TemplateError) -> InvalidInputError:
    where = f"`{path}`, line {error.line}" if error.line else f"`{path}`"
    cause = (error.detail or error.message)[:200].replace(f"`{TOP}.", "`")
    if error.kind == "OutOfFuel":
        cause = f"takes more than {FUEL:,} steps"
    elif error.kind == "TemplateNotFound":
        cause = "a template cannot include, import or extend another"
    elif error.kind == "UndefinedError":
        return InvalidInputError.of("data", f"{cause} (the template's {where})")
    return InvalidInputError.of("template", f"{where}: {cause}")
