"""Follows a broadcast through the gateway, and says how far it has got."""

import shlex
import time
from typing import Any
from urllib.parse import quote

from shared.model.errors import SetupError
from tidings.client import upload
from tidings.client.gateway import Gateway
from tidings.operating import percent_bar
from tidings.terminal import escaped

_LONGEST_PAUSE = 1.0


def path_of(broadcast_id: str) -> str:
    return f"/broadcasts/{quote(broadcast_id, safe='', errors='surrogateescape')}"


def describe(broadcast: dict[str, Any]) -> str:
    headline, total = escaped(f"{broadcast['id']} {broadcast['state']}"), broadcast["total"]
    if broadcast["state"] == "scheduled":
        return f"{headline} for {escaped(broadcast['startsAt'])}"
    if total == 0:
        return f"{headline}: it reached nobody; check the topics' names"
    return headline if total is None else f"{headline}: {people(total)}, {_counts(broadcast)}"


def people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def controls(broadcast_id: str, url: str | None) -> list[str]:
    """The commands that act on it."""
    rest = [*(["--url", url] if url else []), *(["--"] if broadcast_id.startswith("-") else []), broadcast_id]
    return [
        f"  tidings broadcasts {verb} {shlex.join(rest)}" for verb in ("show", "pause", "resume", "cancel")
    ]


def follow(gateway: Gateway, broadcast: dict[str, Any]) -> dict[str, Any]:
    """Until each person has had a first try. Retries may take hours."""
    pause, answered = 0.02, time.monotonic()
    with percent_bar() as bar:
        task = bar.add_task("", total=None)
        while _has_first_tries_left(broadcast):
            if total := broadcast["total"]:
                done = total - broadcast["counts"]["queued"]
                bar.update(task, total=total, completed=done, description=_counts(broadcast))
            time.sleep(pause)
            asked = time.monotonic()
            try:
                broadcast, answered = _fetch(gateway, broadcast["id"]), time.monotonic()
            except SetupError:
                if time.monotonic() - answered > upload.STALL_TIMEOUT:
                    raise
            # Counting a large one is work for the database that delivers it.
            pause = max(min(2 * pause, _LONGEST_PAUSE), min(10 * (time.monotonic() - asked), 10))
    return broadcast


def _fetch(gateway: Gateway, broadcast_id: str) -> dict[str, Any]:
    code, body = gateway.call("GET", path_of(broadcast_id))
    if code != 200:
        raise SetupError(f"{escaped(body.get('detail', 'an unexpected reply'))} (HTTP {code})")
    return body


def _has_first_tries_left(broadcast: dict[str, Any]) -> bool:
    counts = broadcast["counts"]
    only_retries = broadcast["total"] is not None and counts["retrying"] and not counts["queued"]
    return broadcast["state"] == "running" and not only_retries


def _counts(broadcast: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {escaped(status)}" for status, count in broadcast["counts"].items() if count)
