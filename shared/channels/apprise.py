"""An address is the name of one of the operator's targets, as an Apprise URL can read local files."""

import re
from typing import Annotated

from pydantic import SecretStr

from shared.channels.base import Channel
from shared.channels.settings import ChannelSettings, checked_by, reveal

_NAME = r"[\w.-]+"


def _urls_by_name(text: str) -> dict[str, str]:
    urls: dict[str, str] = {}
    # A comma inside a URL does not start another target.
    for item in re.split(rf"\s*,\s*(?={_NAME}\s*=\s*\w+://)", text.strip(", \t\r\n")):
        match = re.fullmatch(rf"({_NAME})\s*=\s*(\w+://.*)", item)
        if not match or match[1].lower() in urls:
            raise ValueError(
                "write each target, under a name of its own, as in ops=ntfy://topic,pager=pover://…"
            )
        urls[match[1].lower()] = match[2]
    return urls


class AppriseSettings(ChannelSettings):
    required = ("apprise_targets",)

    apprise_targets: Annotated[SecretStr, checked_by(_urls_by_name)] | None = None

    @property
    def urls(self) -> dict[str, str]:
        return _urls_by_name(reveal(self.apprise_targets)) if self.apprise_targets else {}


class Apprise(Channel):
    name = "apprise"

    def __init__(self, settings: AppriseSettings) -> None:
        super().__init__(settings)
        self._names = set(settings.urls)

    def _parse(self, value: str) -> str:
        if value.lower() not in self._names:
            raise ValueError("must be the name of a target in TIDINGS_APPRISE_TARGETS, never a URL")
        return value.lower()
