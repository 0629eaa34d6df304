"""What is run in place of an expression that MiniJinja would get wrong without an error.

The filters and tests whose names start with `_` are in `comparisons`, `digits`, `printing` and `rounding`.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from shared.features.templates.missing import LENGTH_NAMES, MISSING
from shared.features.templates.printing import EXTRA_METHODS, TEXT_ONLY

#: Stands for the tag's line number, so that equal tags are parsed once. No source holds this character.
LINE = "\x00"

#: What other languages' properties of an array mean.
_PROPERTIES = {
    **dict.fromkeys(LENGTH_NAMES, "|length"),
    **dict.fromkeys(("empty", "isempty", "blank"), "|length == 0"),
    **dict.fromkeys(("any", "present"), "|length > 0"),
    "first": "[0]",
    "last": "[-1]",
}
#: Jinja2's parameters, for the filters to which MiniJinja wants them by name only.
_BY_NAME = {
    "truncate": ("length", "killwords", "end", "leeway"),
    "wordwrap": ("width", "break_long_words", "wrapstring", "break_on_hyphens"),
    "sort": ("reverse", "case_sensitive", "attribute"),
    "dictsort": ("case_sensitive", "by", "reverse"),
    "groupby": ("attribute", "default", "case_sensitive"),
    **dict.fromkeys(("unique", "min", "max"), ("case_sensitive", "attribute")),
}
#: The same for those that it wants by position only, with what stands for one that is left out.
_BY_POSITION = {
    **{name: {"default_value": '""', "boolean": "false"} for name in ("default", "d")},
    "replace": {"old": "none", "new": "none", "count": "none"},
    "split": {"sep": "none", "maxsplit": "none"},
    "batch": {"linecount": "none", "fill_with": "none"},
    "slice": {"slices": "none", "fill_with": "none"},
    "round": {"precision": "none", "method": "none"},
    "trim": {"chars": "none"},
    "filesizeformat": {"binary": "false"},
}
_TEXT_FILTERS = ("string", "replace", "format", "striptags", "pprint", "center", "wordcount")
#: These work on text too, but refuse null.
_STRICT_TEXT_FILTERS = (*TEXT_ONLY, "urlencode")
_COMPUTING_FILTERS = ("abs", "float", "round", "sum")
#: A call that may change something, so that it cannot be evaluated twice.
_SIDE_EFFECT = re.compile(r"(?<![|\w])(?<!\| )(?!(?:and|or|not|if|else|in|get|values|cycle)\b)\w+\s*\(")
_NUMBER_FILTERS = ("pluralize", "abs", "filesizeformat")
#: The filters that take the name of a filter or a test, and at which position.
_NAMING = {
    "map": ("filter", 0),
    **dict.fromkeys(("select", "reject"), ("test", 0)),
    **dict.fromkeys(("selectattr", "rejectattr"), ("test", 1)),
}


class Expression(NamedTuple):
    """In a `{% filter %}` or `{% set %}` block, `code` has nothing before its filters."""

    code: str
    #: As the user wrote it, for messages.
    source: str = ""
    #: A variable and its keys, if that is all there is. A computed key is "".
    path: tuple[str, ...] = ()
    constant: bool = False
    #: `a if b` without `else` may give nothing, and that is no error.
    optional: bool = False
    #: Whether a float that it gives is from the data, is computed, or cannot be.
    floats: Literal["sent", "computed", "none"] = "sent"
    #: The code that prints it, if its parts can say that better than the whole.
    printed: str = ""
    #: The items of a tuple.
    items: Sequence[Expression] = ()

    @property
    def text(self) -> str:
        """The value of a string constant."""
        return self.code[1:-1] if self.constant and self.code.startswith(("'", '"')) else ""


class Argument(NamedTuple):
    #: `name=`, `key:`, `*`, `**` or nothing.
    prefix: str
    value: Expression


def printed(value: Expression) -> str:
    """The same value, but a float as text."""
    as_text = f"_digits({_literal(value.source)})" if value.floats == "sent" else "string"
    return value.printed or _if_float(value, f"({value.code})|{as_text}", value.code)


def _if_float(value: Expression, then: str, otherwise: str) -> str:
    if value.floats == "none" or _SIDE_EFFECT.search(value.source):
        return otherwise
    return f"({then} if ({value.code}) is float else ({otherwise}))"


def floats_from(name: str) -> Literal["sent", "computed", "none"]:
    """`Expression.floats` for the result of a filter."""
    if name in (*_TEXT_FILTERS, *_STRICT_TEXT_FILTERS, "join", "truncate", "length", "int"):
        return "none"
    return "computed" if name in _COMPUTING_FILTERS else "sent"


def comparison(operands: Sequence[Expression], operators: Sequence[str], source: str) -> str:
    return f"[{', '.join(map(_defined, operands))}]|_compare({_literal(operators)}, {_place(source)})"


def arithmetic(operands: Sequence[Expression], operators: Sequence[str]) -> str:
    if list(operators) == ["%"] and operands[0].text:
        form, given = operands
        values = _formatted(form, "%", [Argument("", each) for each in given.items or [given]])
        return f"{form.code}|format(*(({values}{',' * bool(given.items)})|_format_arguments))"
    # MiniJinja refuses text in other arithmetic, but repeats it with `*`.
    convert = _text if "~" in operators else _number if "*" in operators else lambda value: value.code
    return " ".join(f"{convert(each)} {sign}" for each, sign in zip(operands, [*operators, ""], strict=True))


def attribute(value: Expression, name: str, lookup: str) -> str:
    """An object's key of the same name is looked up as ever."""
    meaning = _PROPERTIES.get(name.lower())
    if not meaning or value.path == ("loop",):
        return lookup
    code = value.code
    condition = f"{code} is not mapping and {code} is _array"
    if meaning.startswith("|"):
        condition += f" or {code} is string"
    return f"({code}{meaning} if {condition} else {lookup})"


def method(value: Expression, name: str, arguments: list[Argument]) -> str:
    if name in EXTRA_METHODS:
        return f"({_text(value)}|_method({_literal(name)}, {listed(arguments)}))"
    if name == "join":
        return f"{value.code}.join({listed(arguments, _each_text)})"
    if name == "format":
        return f"{value.code}.format({_formatted(value, '', arguments)})"
    return f"{value.code}.{name}({listed(_reordered(name, arguments) if name == 'split' else arguments)})"


def filtered(value: Expression, name: str, arguments: list[Argument]) -> str:
    code = value.code
    if name == "map" and arguments and (mapped := arguments[0].value.text) and not arguments[0].prefix:
        rest = _reordered(mapped, arguments[1:])
        if mapped in _BY_NAME and rest:
            # `map` drops arguments that are given by name.
            options = ", ".join(f"{_literal(prefix[:-1])}: {each.code}" for prefix, each in rest)
            return f'{code}|map("_apply", {_literal(mapped)}, {{{options}}})'
        arguments = [arguments[0], *rest]
        if mapped in _TEXT_FILTERS:
            code = _each_text(value)
        elif mapped in (*_STRICT_TEXT_FILTERS, "round"):
            code = _each_printed(value)
    else:
        arguments = _reordered(name, arguments)
    if name == "format":
        given = _formatted(value, "%", arguments)
    else:
        given = listed(arguments, _text) if name in _TEXT_FILTERS else listed(arguments)
    if not code or code.startswith("|"):
        return f"{code}|{name}({given})"
    if name in ("sort", "min", "max"):
        by_number = f"{code}|_{name}({given}) if {code} is _numeric({given})"
        return f"({by_number} else {code}|{name}({given}))"
    if name in _TEXT_FILTERS:
        code = _text(value)
    elif name in _STRICT_TEXT_FILTERS:
        code = printed(value)
    elif name == "join":
        code = _each_printed(value)
    elif name in _NUMBER_FILTERS:
        code = _number(value)
    elif name == "round":
        as_text = printed(value._replace(floats="computed") if value.constant else value)
        code = _defined(value._replace(code=as_text))
    elif name == "int":
        code = _if_float(value, f"({code})|_reliable", code)
    return f"{code}|{name}({given})"


def tested(value: Expression, name: str, arguments: list[Argument], *, negated: bool) -> str:
    code = f"{value.code}|_text" if name in ("startingwith", "endingwith") else value.code
    return f"({code} is {'not ' * negated}{name}({listed(arguments)}))"


def named_in(name: str, arguments: Sequence[Argument]) -> list[tuple[str, str]]:
    """The filter or test that a filter is told to apply, as in `map("upper")`."""
    kind, position = _NAMING.get(name, ("", len(arguments)))
    return [
        (kind, each.value.text) for each in arguments[position:][:1] if each.value.text and not each.prefix
    ]


def listed(
    arguments: Sequence[Argument], convert: Callable[[Expression], str] = lambda each: each.code
) -> str:
    return ", ".join(prefix + convert(value) for prefix, value in arguments)


def _reordered(name: str, arguments: list[Argument]) -> list[Argument]:
    if any(each.prefix.startswith("*") for each in arguments):
        return arguments
    positional = [each for each in arguments if not each.prefix]
    named = {each.prefix[:-1]: each.value for each in arguments if each.prefix}
    if len(positional) <= len(names := _BY_NAME.get(name, ())):
        keyed = [Argument(f"{key}=", each.value) for key, each in zip(names, positional, strict=False)]
        arguments = keyed + arguments[len(positional) :]
    rest = list(_BY_POSITION.get(name, {}).items())[len(positional) :]
    if named and named.keys() <= dict(rest).keys():
        while rest[-1][0] not in named:
            rest.pop()
        return positional + [Argument("", named.get(key, Expression(blank))) for key, blank in rest]
    return arguments


def _defined(value: Expression) -> str:
    """An undefined value would reach Python as None, so a marker goes in its place."""
    if value.constant or value.optional:
        return f"({value.code})"
    return f"({value.code})|default({_place(value.source, MISSING)})"


def _text(value: Expression) -> str:
    return value.code if value.constant else f"{_defined(value._replace(code=printed(value)))}|_text"


def _formatted(form: Expression, style: str, arguments: Sequence[Argument]) -> str:
    """The arguments of a format, whose `style` is `%` or "". A float stays one where it is formatted as a number."""
    codes = []
    for position, (prefix, value) in enumerate(arguments):
        as_float = f"({value.code})"
        if form.constant or form.path:
            key = _literal(style + (prefix[:-1] or str(position)))
            as_float = f"({printed(value)} if {form.code}|_prints_whole({key}) else {as_float})"
        codes.append(prefix + _if_float(value, as_float, _text(value._replace(floats="none", printed=""))))
    return ", ".join(codes)


def _each_printed(items: Expression) -> str:
    if _SIDE_EFFECT.search(items.source):
        return f"({items.code})"
    texts = f'({items.code})|map("string")'
    return f"(({items.code}) and ({items.code})|_each_with_digits({texts}, {_literal(items.source)}))"


def _each_text(items: Expression) -> str:
    return f'{_each_printed(items)}|map("_text")'


def _number(value: Expression) -> str:
    # Of computed values, only the result of `+` can be text.
    if value.constant or (value.floats == "computed" and "+" not in value.source):
        return value.code
    return _if_float(value, f"({value.code})", f"{_defined(value)}|_number")


def _place(source: str, marker: str = "") -> str:
    return f"{_literal(marker)[:-1]}{LINE}:{_literal(' '.join(source.split())[:80])[1:]}"


def _literal(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
