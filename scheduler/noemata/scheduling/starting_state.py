"""Decides what state a run starts from. Only an explicit change, expiry, or an hour of absence ever empties it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from noemata.alerts.events import Event, resolution
from noemata.evaluation.state import UnknownStateFormatError, removal_events
from noemata.scheduling.context import Context
from noemata.scheduling.open_alerts import OpenAlerts
from noemata.state.lease import Lease
from noemata.state.payloads import PayloadMissingError
from noemata.state.store import Chain, Record
from noemata.support.times import HOUR, format_duration

# Long enough for a lagging replica to catch up or a restore to finish, and short enough that alerting comes back.
MISSING_PATIENCE = HOUR


@dataclass(frozen=True, slots=True)
class StartingState:
    state: bytes | None
    state_id: str
    # Resolves the alerts of the state that this run replaces.
    farewells: Sequence[Event] = ()


async def starting_state(
    lease: Lease, record: Record, version: int, alerts: OpenAlerts, context: Context
) -> StartingState:
    chain = lease.chain
    if record.payload is None:
        return StartingState(None, record.state_id)
    if record.reset or record.version != version or chain.live_payload(record) is None:
        # The old state stays committed until this run publishes, so its successor needs a name that a retry finds too.
        return StartingState(None, f"{record.state_id}/{version}", await farewells(chain, record, alerts))
    try:
        return StartingState(await chain.state(record), record.state_id)
    except PayloadMissingError as error:
        if record.missing_since is None or chain.storage.clock() - record.missing_since < MISSING_PATIENCE:
            raise
        context.outbox.emit(await farewells(chain, record, alerts))
        emptied = await lease.change(chain.emptied)
        alerts.committed(emptied.state_id, tuple)
        context.observer.state_lost(
            chain.ref, f"{error}, and has been for {format_duration(MISSING_PATIENCE)}; starting empty"
        )
        return StartingState(None, emptied.state_id)


async def farewells(chain: Chain, record: Record, alerts: OpenAlerts) -> Sequence[Event]:
    """State that is being dropped must not block that by being unreadable. Its owner may still remember its alerts."""
    at = chain.storage.clock()
    if alerts.state_id == record.state_id:
        return [resolution(alert, "removed", state_id=record.state_id, at=at) for alert in alerts.held]
    with suppress(PayloadMissingError, UnknownStateFormatError):
        if record.firing and (state := await chain.state(record)):
            return removal_events(state, state_id=record.state_id, at=at)
    return ()
