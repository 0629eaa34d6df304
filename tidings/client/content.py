"""The parts of a notification that `tidings send` reads from its options, standard input and files."""

import re
import sys
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer

from shared.channels.pasted import split_channel, trim
from shared.model import exact_json
from shared.model.notification import MAX_ATTACHMENT_BYTES, MAX_MESSAGE_LENGTH

_EMAIL = re.compile(r"[^/]*[^/@\s]@[^/@\s]+")


def parse_contact(text: str) -> dict[str, str]:
    """The gateway checks the type and the address."""
    text = trim(text)
    if text.lower().startswith(("http://", "https://")):
        return {"type": "webhook", "value": text}
    channel, address = split_channel(text)
    if re.fullmatch("[a-z]+", channel) and address and not address.startswith("//"):
        return {"type": "email" if channel == "mailto" else channel, "value": address}
    if _EMAIL.fullmatch(text):
        return {"type": "email", "value": text}
    raise ValueError(f"cannot tell the channel of {text!r}; write TYPE:ADDRESS, as in email:user@example.com")


def read_message() -> str:
    with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
        try:
            text = stdin.read(MAX_MESSAGE_LENGTH + 2).removesuffix("\n")
        except UnicodeDecodeError:
            raise typer.BadParameter("standard input is not UTF-8 text") from None
    if len(text) > MAX_MESSAGE_LENGTH:
        raise typer.BadParameter(f"standard input is longer than {MAX_MESSAGE_LENGTH:,} characters")
    return text


def read_data(text: str) -> dict[str, Any]:
    try:
        data = exact_json.parse(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"it is not JSON: {error}", param_hint="--data") from None
    if not isinstance(data, dict):
        raise typer.BadParameter('it must be a JSON object, as in {"name": "Ada"}', param_hint="--data")
    return data


def read_attachments(paths: Iterable[Path]) -> list[dict[str, str]]:
    attachments, room = [], MAX_ATTACHMENT_BYTES
    for path in paths:
        try:
            with path.open("rb") as file:
                content = file.read(room + 1)
        except OSError as error:
            raise typer.BadParameter(f"{path}: {error.strerror}", param_hint="--attach") from None
        if (room := room - len(content)) < 0:
            cause = f"the files hold more than {MAX_ATTACHMENT_BYTES:,} bytes in all"
            raise typer.BadParameter(cause, param_hint="--attach")
        attachments.append({"filename": path.name, "content": b64encode(content).decode()})
    return attachments
