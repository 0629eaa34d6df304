"""Checks an installation, and says how to fix each fault."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from difflib import get_close_matches
from enum import StrEnum
from functools import partial

from shared import settings
from shared.broker.admin import administer
from shared.broker.rebuild import require_none_unfinished
from shared.db.database import open_database
from shared.db.failures import GRANT_CURE, UnwritableError
from shared.db.privileges import roles_with_access, tables_denied
from shared.delivery.call import redact
from shared.delivery.throttling.rates import rates_in_force
from shared.lifecycle.outbox import Outbox
from shared.model.errors import BrokerUnavailableError, SetupError, StoreFaultError, StoreUnavailableError
from shared.model.notification import DEFAULT_LANE
from shared.model.outcome import Result
from shared.model.views import View
from shared.monitoring.conditions import unconsumed
from shared.monitoring.notifier import alert_contacts
from shared.monitoring.write_check import check_writes
from shared.providers.base import Provider
from shared.providers.registry import build_channels, open_providers
from shared.settings import PREFIX, env_file, load, setting_names

_VERIFY_TIMEOUT = 10.0
_MIN_KEY_LENGTH = 16
_ONLY_FROM_ENVIRONMENT = {"HOME", "CACHE_DIR"}


class Grade(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAULT = "fault"


class Finding(View):
    check: str
    grade: Grade
    detail: str


class _Warning(Exception):  # noqa: N818 - not an error: everything works, for now
    pass


async def examine() -> AsyncIterator[Finding]:
    for detail in _unused_variables():
        yield Finding(check="variables", grade=Grade.WARNING, detail=detail)
    async with AsyncExitStack() as stack:
        providers: dict[str, Provider] = {}

        async def open_channels() -> str:
            providers.update(await stack.enter_async_context(open_providers(load)))
            rates_in_force(providers, load(settings.DeliverySettings).rate_limits)
            if not alert_contacts(load(settings.AlertSettings), build_channels(load)):
                raise _Warning("nobody will hear of an incident; set TIDINGS_ALERT_CONTACTS")
            return "the channels' settings, rate limits and alert contacts are readable"

        for name, check in (
            ("settings", _settings),
            ("database", _database),
            ("queues", _queues),
            ("workers", _workers),
            ("channels", open_channels),
        ):
            yield await _run(name, check)
        checks = [_run(name, partial(_credentials, provider)) for name, provider in providers.items()]
        for finding in await asyncio.gather(*checks):
            if finding.detail:
                yield finding


async def _run(name: str, check: Callable[[], Awaitable[str]]) -> Finding:
    try:
        return Finding(check=name, grade=Grade.OK, detail=await check())
    except _Warning as warning:
        return Finding(check=name, grade=Grade.WARNING, detail=str(warning))
    except (SetupError, StoreFaultError, UnwritableError) as error:
        return Finding(check=name, grade=Grade.FAULT, detail=str(error))
    except (StoreUnavailableError, BrokerUnavailableError) as error:
        setting = "DATABASE_URL" if isinstance(error, StoreUnavailableError) else "AMQP_URL"
        return Finding(check=name, grade=Grade.FAULT, detail=f"{error}; start it, or check TIDINGS_{setting}")


def _unused_variables() -> Iterator[str]:
    known = setting_names() | _ONLY_FROM_ENVIRONMENT
    for place, variables in (("the environment", os.environ), (".env", env_file())):
        for variable in sorted(each for each in variables if each.upper().startswith(PREFIX)):
            name = variable.upper().removeprefix(PREFIX)
            if name not in known:
                close = get_close_matches(name, known, n=1)
                hint = f"did you mean {PREFIX}{close[0]}?" if close else "docs/settings.md lists the settings"
                yield f"{variable} in {place} is unknown and has no effect; {hint}"
            elif name in _ONLY_FROM_ENVIRONMENT and place == ".env":
                yield f"{variable} has no effect in .env; set it in the environment"


async def _settings() -> str:
    sections = (settings.DeliverySettings, settings.AlertSettings, settings.CallbackSettings)
    for section in (*sections, settings.RetentionSettings, settings.LogSettings):
        load(section)
    api_key = load(settings.GatewaySettings).api_key.get_secret_value()
    secret_keys = load(settings.SigningSettings).keys
    if not secret_keys:
        raise SetupError("TIDINGS_SECRET_KEY is not set; webhooks, unsubscribe links and the console need it")
    if min(len(api_key), len(secret_keys[0])) < _MIN_KEY_LENGTH:
        raise _Warning("TIDINGS_API_KEY or TIDINGS_SECRET_KEY could be guessed; use `openssl rand -hex 32`")
    return "readable"


async def _database() -> str:
    async with open_database() as database:
        if denied := await tables_denied(database):
            raise SetupError(f"this role cannot read and write {', '.join(denied)}; {GRANT_CURE}")
        await check_writes(database, thorough=True)
        lanes = {DEFAULT_LANE, *load(settings.LaneSettings).lanes}
        if unlisted := ", ".join(sorted(set(await Outbox(database).lanes_in_use()) - lanes)):
            raise SetupError(f"notifications wait in {unlisted}; put that back in TIDINGS_LANES")
        if roles := await roles_with_access(database):
            raise _Warning(f"the tables are open to {', '.join(roles)}; `tidings migrate` closes them")
        return "the schema is up to date, and writes work"


async def _queues() -> str:
    async with administer(load(settings.BrokerSettings), timeout=20) as admin:
        await admin.require(admin.queues)
        await require_none_unfinished(admin)
        await admin.require_no_differences()
        return ", ".join(admin.queues)


async def _workers() -> str:
    async with administer(load(settings.BrokerSettings), timeout=20) as admin:
        if idle := unconsumed(await admin.depths(admin.queues), admin.lanes):
            raise _Warning(f"nothing consumes {', '.join(idle)}; start `tidings worker`")
        return "every queue has a consumer"


async def _credentials(provider: Provider) -> str:
    try:
        outcome = await asyncio.wait_for(provider.verify(), _VERIFY_TIMEOUT)
    except TimeoutError:
        raise SetupError("its provider did not answer; check the network") from None
    if outcome is None:
        return ""  # nothing to verify, so nothing to show
    detail = redact(outcome.detail, provider, "")
    if outcome.result is Result.SENT:
        return detail
    suspect = "its credentials in the settings" if outcome.bad_credentials else "the network and its address"
    raise SetupError(f"{detail}; check {suspect} (docs/channels.md)")
