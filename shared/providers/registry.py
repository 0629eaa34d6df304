"""Every channel and its provider, by the channel's name. One that is not configured says so when it is used."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from shared.channels.base import Channel
from shared.channels.settings import ChannelSettings
from shared.net.http import Pool, Pools
from shared.providers.apprise import AppriseProvider
from shared.providers.base import Provider
from shared.providers.bitrix import BitrixProvider
from shared.providers.discord import DiscordProvider
from shared.providers.fcm.provider import FcmProvider
from shared.providers.inbox import InboxProvider
from shared.providers.slack import SlackProvider
from shared.providers.smtp.provider import SmtpProvider
from shared.providers.teams import TeamsProvider
from shared.providers.telegram import TelegramProvider
from shared.providers.twilio.provider import TwilioProvider
from shared.providers.webhook.provider import WebhookProvider

PROVIDERS: tuple[type[Provider], ...] = (
    SmtpProvider,
    WebhookProvider,
    TelegramProvider,
    SlackProvider,
    DiscordProvider,
    TeamsProvider,
    TwilioProvider,
    FcmProvider,
    BitrixProvider,
    AppriseProvider,
    InboxProvider,
)

SettingsLoader = Callable[[type[ChannelSettings]], ChannelSettings]


def build_channels(load: SettingsLoader) -> Mapping[str, Channel]:
    """Builds no provider, so it reads no credentials file and has nothing to close."""
    return {name: kind.channel_type(settings) for name, (kind, settings) in choose_accounts(load).items()}


@asynccontextmanager
async def open_providers(load: SettingsLoader) -> AsyncIterator[Mapping[str, Provider]]:
    pools = Pools(guarded=Pool(load(ChannelSettings).allowed_networks), providers=Pool(None))
    providers = {name: kind(settings, pools) for name, (kind, settings) in choose_accounts(load).items()}
    async with AsyncExitStack() as stack:
        for close in [pool.close for pool in pools] + [each.close for each in providers.values()]:
            stack.push_async_callback(close)
        yield providers


def choose_accounts(load: SettingsLoader) -> dict[str, tuple[type[Provider], ChannelSettings]]:
    """Of a channel's providers, the last that is configured, or else the first."""
    accounts: dict[str, tuple[type[Provider], ChannelSettings]] = {}
    for kind in PROVIDERS:
        name, settings = kind.channel_type.name, load(kind.settings_type)
        if name not in accounts or not settings.missing:
            accounts[name] = kind, settings
    return accounts
