"""Every channel by name, configured or not: one that is not says so when it is asked to parse a contact."""

from collections.abc import Callable, Iterator, Mapping

from shared.channels.apprise import Apprise
from shared.channels.base import Channel
from shared.channels.bitrix import Bitrix
from shared.channels.discord import Discord
from shared.channels.email.channel import Email
from shared.channels.http import Pools
from shared.channels.push import Push
from shared.channels.slack import Slack
from shared.channels.sms import Sms
from shared.channels.teams import Teams
from shared.channels.telegram import Telegram
from shared.channels.webhook import Webhook
from shared.settings import NetworkSettings, load

KINDS: tuple[Callable[[Pools], Channel], ...] = (
    Email,
    Webhook,
    Telegram,
    Slack,
    Discord,
    Teams,
    Sms,
    Push,
    Bitrix,
    Apprise,
)


class Channels(Mapping[str, Channel]):
    def __init__(self, pools: Pools | None = None) -> None:
        """Reads each channel's settings, and raises SetupError if any are wrong. Connects to nothing."""
        self._pools = pools or Pools.open(load(NetworkSettings).allowed_networks)
        self._by_name = {channel.name: channel for channel in (kind(self._pools) for kind in KINDS)}

    def __getitem__(self, name: str) -> Channel:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    async def close(self) -> None:
        for channel in self._by_name.values():
            await channel.close()
        await self._pools.close()
