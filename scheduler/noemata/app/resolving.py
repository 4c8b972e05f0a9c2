"""Resolves the open alerts of a deployment that has been deleted, by scheduling it with no workflows."""

import asyncio
from collections.abc import Collection
from contextlib import AsyncExitStack

from noemata.app.backends import Backends, open_backends
from noemata.app.serving import SELF_ALERTS_KEY, Server
from noemata.config import Config
from noemata.config.model import SelfAlertsConfig
from noemata.coordination.coordinator import RECORD_PREFIX, Coordinator
from noemata.coordination.members import ROSTER_KEY, decode_roster
from noemata.publishing.revisions import Revisions
from noemata.scheduling.definitions import Definitions, NoDefinitions
from noemata.state.record import decode_record
from noemata.store.files import FileStore
from noemata.support.errors import NoemataError
from noemata.support.tasks import first_of

# Longer than any scheduler goes without a heartbeat.
SILENCE_SECONDS = 15
POLL_SECONDS = 1


class _Emptied(Backends):
    def definitions(self, store: FileStore) -> Definitions:
        return NoDefinitions(Revisions(store))


async def resolve_all(config: Config) -> None:
    """Returns once every destination has had the resolutions. The revision stays, and so does quiet state."""
    workflows = config.workflows.model_copy(update={"self_alerts": SelfAlertsConfig(enabled=False)})
    config, stop = config.model_copy(update={"workflows": workflows}), asyncio.Event()
    async with open_backends(config) as backends, AsyncExitStack() as stack:
        await _require_no_scheduler(backends.coordinator)

        async def stop_when_done() -> None:
            await _until_resolved(backends.coordinator, workflows.delivery.by_name())
            stop.set()
            await asyncio.Event().wait()

        emptied = _Emptied(config, backends.database, backends.store, backends.coordinator)
        await first_of(Server(emptied, stack, stop).run(schedule=True), stop_when_done())


async def _require_no_scheduler(coordinator: Coordinator) -> None:
    before = decode_roster(await coordinator.get(ROSTER_KEY))
    for _ in range(SILENCE_SECONDS // POLL_SECONDS if before else 0):
        await asyncio.sleep(POLL_SECONDS)
        after = decode_roster(await coordinator.get(ROSTER_KEY))
        if any(entry != before.get(member) for member, entry in after.items()):
            raise NoemataError("a scheduler still runs these workflows, so their alerts stay open")


async def _until_resolved(coordinator: Coordinator, destinations: Collection[str]) -> None:
    for key in await coordinator.keys(RECORD_PREFIX):
        while await _owes_events(coordinator, key, destinations):
            await asyncio.sleep(POLL_SECONDS)
    while (entry := await coordinator.get(SELF_ALERTS_KEY)) and entry.value != b"{}":
        await asyncio.sleep(POLL_SECONDS)


async def _owes_events(coordinator: Coordinator, key: str, destinations: Collection[str]) -> bool:
    entry = await coordinator.get(key)
    try:
        record = decode_record(key, entry.value if entry else None)
    except NoemataError:
        # No scheduler can resolve its alerts.
        return False
    # The outbox itself stays for longer, while resolutions are repeated.
    unsent = record.outbox and any(record.acknowledged.get(name, 0) < record.sequence for name in destinations)
    return bool(record.firing or unsent)
