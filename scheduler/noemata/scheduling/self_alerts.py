"""Fires and resolves alerts about the scheduler itself, with neither ClickHouse nor Keeper.

While the coordinator answers, replicas also keep these alerts there. So they agree on each one's id, and one that
has died leaves none unresolved.
"""

import asyncio
from dataclasses import dataclass
from itertools import islice

import msgspec
from msgspec.structs import replace

from noemata.alerts.events import Event, resolution
from noemata.alerts.identity import Identity, identity_of
from noemata.scheduling.context import Context
from noemata.scheduling.faults import Fault, faults_of
from noemata.scheduling.manager import Manager
from noemata.sql.scan import fingerprint
from noemata.support.errors import NoemataError
from noemata.support.times import SECOND, Millis

CHECK_SECONDS = 1.0
SHARE_SECONDS = 2.0
# Long enough for a workflow's next owner to find its fault, and to say so.
KEEP_FIRING = 10 * SECOND
# These keep the shared value far under Keeper's limit.
MAX_SHARED, SUMMARY_CHARACTERS = 50, 1000
WATCHDOG = Fault("NoemataWatchdog", "The scheduler is running", "This always fires. If it stops, nothing is alerting.")

# By member: each of its alerts, and whether it still sees the fault.
_Shared = dict[str, list[tuple[Event, bool]]]


@dataclass(slots=True)
class _Firing:
    event: Event
    seen_at: Millis
    is_seen: bool = True


class SelfAlerts:
    def __init__(self, manager: Manager, context: Context, key: str) -> None:
        self._manager, self._context, self._key, self._config = manager, context, key, context.config.self_alerts
        self._pending: dict[Identity, Millis] = {}
        self._firing: dict[Identity, _Firing] = {}
        self._elsewhere: dict[Identity, tuple[Event, bool]] = {}

    async def watch(self) -> None:
        while True:
            if not self._context.stopping:
                self._check(self._context.storage.clock())
            await asyncio.sleep(CHECK_SECONDS)

    async def share(self) -> None:
        while True:
            try:
                await self._share()
            except (NoemataError, msgspec.DecodeError):
                self._elsewhere = {}
            await asyncio.sleep(SHARE_SECONDS)

    def _check(self, now: Millis) -> None:
        config, events = self._config, []
        faults = [*(faults_of(self._manager, self._context) if config.enabled else ()), *[WATCHDOG] * config.watchdog]
        found = {identity_of(event): event for event in (self._event(fault, now) for fault in faults)}
        self._pending = {identity: self._pending.get(identity, now) for identity in found}
        for identity, event in found.items():
            since, hold = self._pending[identity], 0 if event.name == WATCHDOG.name else config.hold
            if firing := self._firing.get(identity):
                firing.event, firing.seen_at = replace(firing.event, title=event.title, summary=event.summary), now
            elif identity in self._elsewhere:
                self._firing[identity] = _Firing(self._elsewhere[identity][0], now)
            elif now - since >= hold:
                # Two incidents begin at least this far apart, and two replicas notice one at nearly the same time.
                event = replace(event, id=fingerprint(identity, since // (hold + KEEP_FIRING)))
                self._firing[identity] = _Firing(event, now)
                events.append(event)
        for identity, firing in list(self._firing.items()):
            firing.is_seen = identity in found
            if now - firing.seen_at >= KEEP_FIRING:
                del self._firing[identity]
                if not self._elsewhere.get(identity, (None, False))[1]:
                    events.append(resolution(firing.event, "recovered", state_id="", at=now))
        self._context.delivery.send_self_alerts(events, [firing.event for firing in self._firing.values()])

    def _event(self, fault: Fault, now: Millis) -> Event:
        return Event(
            id="",
            workflow=fault.workflow,
            name=fault.name,
            title=fault.title,
            kind="firing",
            time=now,
            since=now,
            severity="info" if fault is WATCHDOG else self._config.severity,
            group={},
            summary=fault.summary[:SUMMARY_CHARACTERS],
            labels={**self._context.config.delivery.external_labels, **fault.labels},
        )

    async def _share(self) -> None:
        context = self._context
        entry, me = await context.storage.coordinator.get(self._key), context.members.me
        stored = msgspec.json.decode(entry.value, type=_Shared) if entry else {}
        others = {
            member: rows for member, rows in stored.items() if member != me and await context.members.is_alive(member)
        }
        self._elsewhere = {
            identity_of(row[0]): row
            for row in sorted((row for rows in others.values() for row in rows), key=lambda row: row[1])
        }
        for event, _ in (row for member in stored.keys() - others.keys() - {me} for row in stored[member]):
            self._adopt(event)
        mine = [(each.event, each.is_seen) for each in islice(self._firing.values(), MAX_SHARED)]
        if (wanted := others | ({me: mine} if mine else {})) != stored:
            await context.storage.coordinator.swap(self._key, entry, msgspec.json.encode(wanted))

    def _adopt(self, event: Event) -> None:
        """It is sent again, because its replica may have died first."""
        if (identity := identity_of(event)) not in self._firing:
            self._firing[identity] = _Firing(event, self._context.storage.clock())
            self._context.delivery.send_self_alerts([event], [firing.event for firing in self._firing.values()])
