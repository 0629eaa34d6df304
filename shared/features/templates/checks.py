"""Finds at save what can never render, and names the language of a template that was written for another."""

import difflib
import re
from collections.abc import Sequence

from minijinja import Environment, TemplateError

from shared.features.templates.expressions import Code
from shared.features.templates.missing import FUNCTIONS
from shared.features.templates.printing import EXTRA_METHODS
from shared.features.templates.tags import Tag

NO_INCLUDES = "a template cannot include, import or extend another"

_RAW = "put it between `{% raw %}` and `{% endraw %}`"
_INCLUDES = ("include", "import", "from", "extends")
_FUNCTIONS = (*FUNCTIONS, "caller", "loop", "super")
_METHODS = {
    *(name for kind in (list, dict) for name in dir(kind) if not name.startswith("_")),
    *EXTRA_METHODS,
    # MiniJinja's for text, then those of `loop` and `cycler`.
    *("upper", "lower", "title", "capitalize", "strip", "lstrip", "rstrip", "replace", "format", "join"),
    *("split", "splitlines", "find", "rfind", "startswith", "endswith", "islower", "isupper", "isspace"),
    *("isdigit", "isnumeric", "isalnum", "isalpha", "isascii"),
    *("cycle", "changed", "next", "reset"),
}
#: What to write in place of another language's name, given here in lower case.
_INSTEAD = {
    **dict.fromkeys(("len", "length", "size"), "`|length`"),
    **dict.fromkeys(("upcase", "uppercase", "touppercase"), "`|upper`"),
    **dict.fromkeys(("downcase", "lowercase", "tolowercase"), "`|lower`"),
    **dict.fromkeys(("str", "tostring"), "`|string`"),
    **dict.fromkeys(("includes", "contains"), "`item in items`"),
    **dict.fromkeys(("date", "datetime", "strftime", "now"), "a date that is already formatted in `data`"),
    **dict.fromkeys(("currency", "money", "tofixed", "floatformat"), '`"{:,.2f}".format(amount)`'),
    **dict.fromkeys(("nl2br", "linebreaksbr", "newline_to_br"), '`|e|replace("\\n", "<br>"|safe)`'),
    **dict.fromkeys(("null", "nil"), "`is none`"),
    "raw": "`|safe`",
    "json": "`|tojson`",
    "enumerate": "`loop.index`",
}
_COMMON_FILTERS = (
    *("capitalize", "default", "escape", "first", "float", "format", "int", "join", "last", "length"),
    *("lower", "replace", "round", "safe", "sort", "string", "striptags", "title", "trim", "truncate"),
    *("upper", "urlencode"),
)
_BLOCKS = "`{% if x %}…{% endif %}` or `{% for item in items %}…{% endfor %}`"
#: A pattern for a tag without its signs and strings, the language, and what Jinja has in its place.
_OTHER_LANGUAGES = (
    (r"\{\{(\{\s*[\w.]+\s*\}|&.*)$", "Handlebars or Mustache", "`{{ x|safe }}`, or in CSS `{ {{ x }} }`"),
    (r"\{\{!", "Handlebars or Mustache", "`{# comment #}`"),
    (r"\{\{>", "Handlebars or Mustache", f"the partial's text itself, since {NO_INCLUDES}"),
    (r"\{\{~?\s*([#^/@]|\.\./|\.\s*$|else if\b)", "Handlebars or Mustache", _BLOCKS),
    (r"\{\{\s*(if\s+)?[.$][A-Za-z]", "Go template", f"`{{{{ x }}}}`, {_BLOCKS}"),
    (r"\{%\s*(assign|capture)\b", "Liquid", "`{% set x = … %}` or `{% set x %}…{% endset %}`"),
    (r"\{%\s*(unless|elsif|case|when)\b", "Liquid", "`{% if not x %}…{% elif y %}…{% endif %}`"),
    (r"\{%\s*comment\b", "Liquid or Django", "`{# comment #}`"),
    (r"\{%\s*(el)?if\s.*\w\s+contains\s", "Liquid", "`{% if item in items %}`"),
    (r"\{%\s*for\s.*\s((limit|offset)\s*:|reversed\s*$)", "Liquid", "`items[:3]` or `items|reverse`"),
    (r"\{%\s*(render|liquid|echo|cycle|tablerow|increment|decrement)\b", "Liquid", _BLOCKS),
    (r"\{[{%][^\[{]*\|\s*\w+\s*:", "Liquid or Django", '`x|default("text")`, with brackets'),
)


def find_fault(tags: Sequence[tuple[Tag, Code]], environment: Environment) -> str | None:
    bound = {name for _, code in tags for name in code.bound}
    checked = set()
    for tag, code in tags:
        if tag.looks_like_css:
            return (
                f"line {tag.line}: `{_quoted(tag)}` opens a comment that would hide the text up to the next `#}}`."
                f" For a comment, write a space after `{{#`; if it is text, {_RAW}"
            )
        for kind, name in code.used:
            if (kind, name) not in checked and (cause := _unusable(kind, name, bound, environment)):
                return f"line {tag.line}: {cause}"
            checked.add((kind, name))
    return None


def explain_syntax_error(pieces: Sequence[str | Tag], error: TemplateError) -> str:
    line = error.line or 1
    tags = [
        each for each in pieces if isinstance(each, Tag) and 0 <= line - each.line <= each.body.count("\n")
    ]
    for tag in tags:
        code = re.sub(r""""[^"]*"|'[^']*'""", '""', tag.opener + tag.body[:200])
        for pattern, language, instead in _OTHER_LANGUAGES:
            if re.match(pattern, code):
                return f"line {line}: `{_quoted(tag)}` is {language} syntax, and templates are Jinja: write {instead}"
    cause = f"line {line}: {error.detail}"
    if any(each.in_style_or_script for each in tags):
        return f"{cause}. `{{{{` and `{{%` open a tag in CSS and scripts too: if it is not one, {_RAW}"
    return cause


def _unusable(kind: str, name: str, bound: set[str], environment: Environment) -> str | None:
    if kind == "statement":
        return NO_INCLUDES if name in _INCLUDES else None
    if kind in ("filter", "test"):
        if not name.startswith("_") and environment.eval_expr(f"name is {kind}", name=name):
            return None
    elif name in bound or name in (_FUNCTIONS if kind == "function" else _METHODS):
        return None
    instead = _INSTEAD.get(name.lower())
    if not instead and kind != "test":
        close = difflib.get_close_matches(name.lower()[:50], _COMMON_FILTERS, n=1, cutoff=0.75)
        instead = f"`|{close[0]}`" if close else None
    return f"there is no {kind} `{name:.50}`" + (f"; use {instead}" if instead else "")


def _quoted(tag: Tag) -> str:
    text = " ".join(f"{tag.opener}{tag.body}{tag.closer}".replace("`", "'").split())
    return text if len(text) <= 40 else text[:39] + "…"
