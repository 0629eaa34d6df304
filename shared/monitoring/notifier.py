"""Tells TIDINGS_ALERT_CONTACTS of each incident and of its end, straight through the channels."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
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
from shared.monitoring.conditions import blip, tick
from shared.monitoring.evaluator import LEADER_LEASE
from shared.monitoring.incidents import Incident, Incidents
from shared.monitoring.outage import DatabaseOutage
from shared.monitoring.wording import alert_wording
from shared.monitoring.write_check import check_writes
from shared.providers.base import Envelope, Provider
from shared.settings import AlertSettings, DeliverySettings, load
from shared.telemetry.logs import get_logger

_FIRST_REST = 10.0
_LONGEST_REST = 600.0

log = get_logger("Alert")


def alert_contacts(settings: AlertSettings, channels: Mapping[str, Channel]) -> list[Contact]:
    try:
        return [
            read_typed_contact(text.get_secret_value(), channels, f"TIDINGS_ALERT_CONTACTS, item {number}")
            for number, text in enumerate(settings.alert_contacts, 1)
        ]
    except InvalidInputError as error:
        raise SetupError(str(error)) from None


class AlertNotifier:
    def __init__(
        self,
        database: Database,
        inspector: Inspector,
        channels: Mapping[str, Channel],
        providers: Mapping[str, Provider],
        settings: AlertSettings,
    ) -> None:
        self._contacts = {
            channels[each.type].address_hash(each.value): each for each in alert_contacts(settings, channels)
        }
        self._database = database
        self._channels, self._providers = channels, providers
        self._tick = tick(settings.alert_window)
        self._lease = LeaderLease(database, "tell", LEADER_LEASE)
        self._incidents = Incidents(database)
        #: Sent, but not yet noted in the incident's row.
        self._unrecorded: set[tuple[int, str]] = set()
        self._resting_until: dict[str, float] = {}
        self._next_rest: dict[str, float] = {}
        self._send_timeout = load(DeliverySettings).send_timeout
        self._outage = DatabaseOutage(
            inspector, self._lease, self._contacts.keys(), self._send, blip(settings.alert_window)
        )

    async def run(self) -> None:
        while self._contacts:
            await asyncio.sleep(self._tick)
            on_duty = False
            try:
                on_duty = await self._lease.hold()
                await check_writes(self._database)
            except StoreUnavailableError as error:
                await self._outage.goes_on(error)
            else:
                await self._outage.is_over()
            if on_duty:
                with suppress(StoreUnavailableError):
                    for incident in await self._incidents.recent():
                        await self._tell_of(incident)

    async def _tell_of(self, incident: Incident) -> None:
        notices = {"opened": ("FIRING", incident.summary, incident.opened_at)}
        if incident.ended_at:
            notices["ended"] = (
                "RESOLVED",
                f"It began at {incident.opened_at:%Y-%m-%d %H:%M} UTC, and is over.",
                incident.ended_at,
            )
        for address_hash in self._contacts:
            for notice, (word, text, at) in notices.items():
                if (what := f"{notice} {address_hash}") in incident.notified:
                    continue
                if (incident.id, what) not in self._unrecorded:
                    if not (
                        await self._lease.hold()
                        and await self._send(address_hash, word, incident.name, text, at)
                    ):
                        break
                    self._unrecorded.add((incident.id, what))
                with suppress(StoreUnavailableError):
                    await self._incidents.note_notified(incident.id, what)
                    self._unrecorded.remove((incident.id, what))

    async def _send(self, address_hash: str, word: str, name: str, text: str, at: datetime) -> bool:
        if time.monotonic() < self._resting_until.get(address_hash, 0):
            return False
        # The same on every try, so that a receiver can drop repeats.
        key = derived_key(at, f"{name} {word} {address_hash}")
        contact = self._contacts[address_hash]
        channel = self._channels[contact.type]
        wording = alert_wording(channel.name, Wording(subject=f"Tidings {word}: {name}", message=text))
        notification = Notification.model_construct(
            id=key, contacts=[contact], data={"alert": name, "state": word.lower()}, **dict(wording)
        )
        envelope = Envelope(
            key, DEFAULT_CLIENT, notification, 0, contact.value, channel.parts(notification)[0]
        )
        outcome = await self._call_on_duty(self._providers[contact.type], envelope)
        if outcome.result is Result.SENT:
            log.info("An alert was sent", alert=name, state=word.lower(), channel=channel.name)
        else:
            log.error("An alert could not be sent", alert=name, channel=channel.name, outcome=outcome.result)
        if outcome.result in (Result.SENT, Result.PERMANENT):
            self._next_rest.pop(address_hash, None)
            return True
        rest = self._next_rest.get(address_hash, _FIRST_REST)
        self._next_rest[address_hash] = min(rest * 2, _LONGEST_REST)
        self._resting_until[address_hash] = time.monotonic() + (outcome.retry_after or rest)
        return False

    async def _call_on_duty(self, provider: Provider, envelope: Envelope) -> Outcome:
        """A call can outlast the duty's lease, and no second process must start on the same alert."""
        async with asyncio.TaskGroup() as tasks:
            call = tasks.create_task(call_provider(provider, envelope, self._send_timeout))
            while not (await asyncio.wait([call], timeout=self._tick))[0]:
                with suppress(StoreUnavailableError):
                    await self._lease.hold()
        return call.result().outcome
