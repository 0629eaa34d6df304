"""Chooses a template's parts and renders them. Only the child process imports this: see `sandbox`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from minijinja import Environment, TemplateError

from shared.features.templates import comparisons, digits, printing, rounding
from shared.features.templates.checks import NO_INCLUDES, explain_syntax_error, find_fault
from shared.features.templates.expressions import Code, parse
from shared.features.templates.missing import TOP, DataError, guarded, preamble
from shared.features.templates.rewrites import LINE
from shared.features.templates.tags import Tag, split
from shared.model.errors import InvalidInputError
lazy from shared.model.html.text import text_of_html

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
        self._loaded: set[str] = set()
        # Translations repeat the same tags.
        self._parse = cache(parse)
        self._environment = Environment(
            fuel=FUEL,
            filters=printing.FILTERS | comparisons.FILTERS | digits.FILTERS | rounding.FILTERS,
            tests=comparisons.TESTS,
            auto_escape_callback=lambda path: path.endswith("html"),
            # No part has this name, and there is no loader, so nothing can be included.
            path_join_callback=lambda name, parent: "",
            finalizer=printing.finalize,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.undefined_behavior = "semi_strict"  # type: ignore[assignment]
        self._environment.remove_global("debug")

    def check(self) -> None:
        """Stricter than rendering, which must take whatever an earlier release saved."""
        for path, source in self._sources.items():
            try:
                fault = find_fault(self._load(path), self._environment)
            except TemplateError as error:
                fault = explain_syntax_error(split(source), error)
            if fault:
                raise InvalidInputError.of(path, fault)

    def render(self, locale: str, channels: Sequence[str], data: dict[str, Any]) -> dict[str, Any]:
        """A wording for each channel with an override, and one under "" if any channel has none."""
        common = self._choose(locale, "")
        choices = {}
        for channel in channels:
            choice = self._choose(locale, channel)
            choices["" if choice == common else channel] = choice
        data = guarded(data)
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
            with suppress(InvalidInputError):
                text = text_of_html(html)
        if not text:
            raise InvalidInputError.of("template", f"`{choice[1] or choice[2]}` gives no text with this data")
        return {"subject": subject or None, "message": text, "html": html or None}

    def _part(self, path: str, limit: int, data: dict[str, Any]) -> str:
        try:
            if path not in self._loaded:
                self._load(path)
            output = self._environment.render_template(path, **data).strip()
        except TemplateError as error:
            raise _render_error(path, error) from None
        except DataError as error:
            line, _, expression = error.place.partition(":")
            cause = f"`{expression}` {error.cause}" if expression else error.cause
            raise _data_error(cause, _where(path, line)) from None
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

    def _load(self, path: str) -> list[tuple[Tag, Code]]:
        pieces = split(self._sources[path])
        # Syntax errors are found in the code as it was written.
        written = [each if isinstance(each, str) else each.source() for each in pieces]
        self._environment.add_template(path, "".join(written))
        tags = []
        for position, tag in enumerate(pieces):
            if isinstance(tag, Tag):
                code = Code(tag.body) if tag.opener == "{#" else self._parse(tag.opener, tag.body)
                written[position] = tag.source(code.rewritten.replace(LINE, str(tag.line)))
                tags.append((tag, code))
        called = {name for _, code in tags for kind, name in code.used if kind == "function"}
        self._environment.add_template(path, preamble(self._sources[path], called) + "".join(written))
        self._loaded.add(path)
        return tags


def _sources_in(layer: dict[str, Any], path: str) -> Iterator[tuple[str, str]]:
    for name, value in layer.items():
        if isinstance(value, str):
            yield path + name, value
        elif isinstance(value, dict):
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


def _render_error(path: str, error: TemplateError) -> InvalidInputError:
    where = _where(path, error.line)
    cause = (error.detail or error.message)[:200].replace(f"`{TOP}.", "`")
    if error.kind == "OutOfFuel":
        cause = f"takes more than {FUEL:,} steps"
    elif error.kind == "TemplateNotFound":
        cause = NO_INCLUDES
    elif error.kind == "UndefinedError":
        return _data_error(cause, where)
    return InvalidInputError.of("template", f"{where}: {cause}")


def _data_error(cause: str, where: str) -> InvalidInputError:
    return InvalidInputError.of("data", f"{cause} (the template's {where})")


def _where(path: str, line: int | str | None) -> str:
    return f"`{path}`, line {line}" if line else f"`{path}`"
