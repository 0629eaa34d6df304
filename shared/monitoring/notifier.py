"""Notifies TIDINGS_ALERT_CONTACTS of each incident and of its end, straight through the channels."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from shared.broker.inspector import Inspector
from shared.channels.base import Channel
from shared.channels.contacts import read_typed_contact
from shared.db.database import Database
from shared.db.leader_lease import LeaderLease
from shared.delivery.call import call_provider
from shared.model.errors import InvalidInputError, SetupError, StoreUnavailableError
from shared.model.keys import derived_key
from shared.model.notification import DEFAULT_CLIENT, Contact, Notification, Wording
from shared.model.outcome import Outcome, Result
from shared.monitoring.conditions import debounce, interval
from shared.monitoring.evaluator import LEADER_LEASE
from shared.monitoring.incidents import Incident, Incidents
from shared.monitoring.outage import DatabaseOutage
from shared.monitoring.write_check import check_writes
from shared.providers.base import Envelope, Provider
from shared.settings import AlertSettings
from shared.telemetry.logs import get_logger

_FIRST_BACKOFF = 10.0
_MAX_BACKOFF = 600.0

log = get_logger("Alert")


def alert_contacts(settings: AlertSettings, channels: Mapping[str, Channel]) -> list[Contact]:
    try:
        return [
            read_typed_contact(text.get_secret_value(), channels, f"TIDINGS_ALERT_CONTACTS, item {number}")
            for number, text in enumerate(settings.alert_contacts, 1)
        ]
    except InvalidInputError as error:
        raise SetupError(str(error)) from None


def alert_wording(channel: str, wording: Wording) -> Wording:
    """An alert's subject says what is firing, so it must arrive even by SMS, which has none."""
    return Wording(message=f"{wording.subject}\n{wording.message}") if channel == "sms" else wording


@dataclass
class AlertNotifier:
    database: Database
    inspector: Inspector
    providers: Mapping[str, Provider]
    settings: AlertSettings
    send_timeout: float

    def __post_init__(self) -> None:
        channels = {name: each.channel for name, each in self.providers.items()}
        window = self.settings.alert_window
        contacts = alert_contacts(self.settings, channels)
        self._contacts = {channels[each.type].address_hash(each.value): each for each in contacts}
        self._interval = interval(window)
        self._lease = LeaderLease(self.database, "tell", LEADER_LEASE)
        self._incidents = Incidents(self.database)
        #: Sent, but not yet noted in the incident's row.
        self._unrecorded: set[tuple[int, str]] = set()
        self._retry_at: dict[str, float] = {}
        self._backoff: dict[str, float] = {}
        self._outage = DatabaseOutage(
            self.inspector, self._lease, set(self._contacts), self._send, debounce(window)
        )

    async def run(self) -> None:
        while self._contacts:
            await asyncio.sleep(self._interval)
            is_leader = False
            try:
                is_leader = await self._lease.hold()
                await check_writes(self.database)
            except StoreUnavailableError as error:
                await self._outage.on_failure(error)
            else:
                await self._outage.on_success()
            if is_leader:
                with suppress(StoreUnavailableError):
                    for incident in await self._incidents.recent():
                        await self._notify(incident)

    async def _notify(self, incident: Incident) -> None:
        notices = {"opened": ("FIRING", incident.summary, incident.opened_at)}
        if incident.ended_at:
            over = f"It began at {incident.opened_at:%Y-%m-%d %H:%M} UTC, and is over."
            notices["ended"] = ("RESOLVED", over, incident.ended_at)
        for address_hash in self._contacts:
            for notice, (state, text, at) in notices.items():
                if (what := f"{notice} {address_hash}") in incident.notified:
                    continue
                if (incident.id, what) not in self._unrecorded:
                    is_leader = await self._lease.hold()
                    if not (is_leader and await self._send(address_hash, state, incident.name, text, at)):
                        break
                    self._unrecorded.add((incident.id, what))
                with suppress(StoreUnavailableError):
                    await self._incidents.note_notified(incident.id, what)
                    self._unrecorded.remove((incident.id, what))

    async def _send(self, address_hash: str, state: str, name: str, text: str, at: datetime) -> bool:
        if time.monotonic() < self._retry_at.get(address_hash, 0):
            return False
        # The same on every try, so that a receiver can drop repeats.
        key = derived_key(at, f"{name} {state} {address_hash}")
        contact = self._contacts[address_hash]
        channel = self.providers[contact.type].channel
        wording = alert_wording(channel.name, Wording(subject=f"Tidings {state}: {name}", message=text))
        notification = Notification.model_construct(
            id=key, contacts=[contact], data={"alert": name, "state": state.lower()}, **dict(wording)
        )
        envelope = Envelope(
            key, DEFAULT_CLIENT, notification, 0, contact.value, channel.parts(notification)[0]
        )
        outcome = await self._call_under_lease(self.providers[contact.type], envelope)
        if outcome.result is Result.SENT:
            log.info("An alert was sent", alert=name, state=state.lower(), channel=channel.name)
        else:
            log.error("An alert could not be sent", alert=name, channel=channel.name, outcome=outcome.result)
        if outcome.result in (Result.SENT, Result.PERMANENT):
            self._backoff.pop(address_hash, None)
            return True
        backoff = self._backoff.get(address_hash, _FIRST_BACKOFF)
        self._backoff[address_hash] = min(backoff * 2, _MAX_BACKOFF)
        self._retry_at[address_hash] = time.monotonic() + (outcome.retry_after or backoff)
        return False

    async def _call_under_lease(self, provider: Provider, envelope: Envelope) -> Outcome:
        """A call can outlast the leader lease, and no second process must start on the same alert."""
        async with asyncio.TaskGroup() as tasks:
            call = tasks.create_task(call_provider(provider, envelope, self.send_timeout))
            while not (await asyncio.wait([call], timeout=self._interval))[0]:
                with suppress(StoreUnavailableError):
                    await self._lease.hold()
        return call.result().outcome
