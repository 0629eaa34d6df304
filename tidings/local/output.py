"""What `tidings dev` prints."""

import json
import shlex
import sys
import threading
from contextlib import suppress
from pathlib import Path

from tidings.discovery import RunningDev
from tidings.terminal import escaped

EXAMPLE = {
    "id": "notif-123",
    "contacts": [{"type": "email", "value": "user@example.com"}],
    "message": "Ваш заказ обработан",
    "isImmediate": False,
}
_HIDDEN_FIELDS = {"service", "eventType", "traceId", "spanId"}
_printing = threading.Lock()


def say(text: str) -> None:
    # A terminal that has hung up must not get in the way of stopping.
    with _printing, suppress(OSError):
        sys.stdout.buffer.write(f"{text}\n".encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()


def readable(source: str, line: str) -> str:
    """A JSON log line as a person reads it. Any other line, such as a traceback's, stays as it is."""
    try:
        fields = json.loads(line)
        time, level, message = fields.pop("timestamp")[11:19], fields.pop("level"), fields.pop("message")
    except ValueError, KeyError, TypeError, AttributeError:
        return f"{source:7} | {escaped(line)}"
    stack = [f"  {frame}" for frame in fields.pop("stack", [])]
    details = [f"{name}={value}" for name, value in fields.items() if name not in _HIDDEN_FIELDS]
    lines = [" ".join([time, level, str(message), *details]), *stack]
    return "\n".join(f"{source:7} | {escaped(line)}" for line in lines)


def banner(dev: RunningDev, console: str, inbox: str, demo: str, data: Path) -> str:
    curl = f"curl -H {shlex.quote(f'Authorization: Bearer {dev.api_key}')}"
    example = shlex.quote(json.dumps(EXAMPLE, ensure_ascii=False))
    return f"""
Tidings is running. Ctrl-C stops it.

  Console   {console}
  API docs  {dev.url}/docs
  Inbox     {inbox}
  Bell      {demo}
  Data      {data}

Send a notification:

  {curl} -H 'Content-Type: application/json' -d {example} {dev.url}/notifications

See what became of it:

  {curl} {dev.url}/notifications/{EXAMPLE["id"]}
"""
