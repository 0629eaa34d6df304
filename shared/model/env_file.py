"""Reads the text of a `.env` file. As in a shell and in Docker Compose, single quotes keep a value as written."""

import re
from collections import ChainMap
from collections.abc import Mapping
from io import StringIO
from typing import NamedTuple

from dotenv.parser import parse_stream

_NAME = re.compile(r"\s*(?:export\s+)?'?(\w*)")
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'((?:\\.|[^'\\])*)'", re.DOTALL)
_VARIABLE = re.compile(r"\$\{([^}:]*)(?::-([^}]*))?\}")


class Unreadable(NamedTuple):
    cause: str  # never quotes the value, which may be a password


def read_env_file(text: str, environment: Mapping[str, str]) -> dict[str, str | Unreadable]:
    """python-dotenv's own reader expands `${NAME}` in single quotes too, and skips a line that it cannot parse."""
    entries: dict[str, str | Unreadable] = {}
    variables = ChainMap[str, str]({}, dict(environment))
    for binding in parse_stream(StringIO(text)):
        line = binding.original.string
        if binding.error and (name := _NAME.match(line)):
            entries[name[1]] = Unreadable("write it as NAME='value', with \\' for a quote in the value")
        elif binding.key and binding.value is not None:
            quoted = _SINGLE_QUOTED.match(line)
            value = quoted[1].replace("\\'", "'") if quoted else _expand(binding.value, variables)
            entries[binding.key] = value
            if isinstance(value, str):
                variables[binding.key] = value
    return entries


def _expand(value: str, variables: Mapping[str, str]) -> str | Unreadable:
    expanded = _VARIABLE.sub(lambda found: variables.get(found[1], found[2] or ""), value)
    unset = any(found[1] not in variables and found[2] is None for found in _VARIABLE.finditer(value))
    # A value that is nothing but an unset variable leaves its setting unset.
    if unset and expanded:
        return Unreadable(
            "its ${…} names a variable that is not set; set it, or put the value in single quotes to keep it as it is"
        )
    return expanded
