"""Every channel by name, configured or not: one that is not says so when it is asked to parse a contact."""

from collections.abc import Callable, Iterator, Mapping

from shared.channels.base import Channel
from shared.net.http import Pools
from shared.providers.apprise import Apprise
from shared.providers.bitrix import Bitrix
from shared.providers.discord import Discord
from shared.providers.fcm.provider import Push
from shared.providers.slack import Slack
from shared.providers.smtp.provider import Email
from shared.providers.teams import Teams
from shared.providers.telegram import Telegram
from shared.providers.twilio.provider import Sms
from shared.providers.webhook.provider import Webhook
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
