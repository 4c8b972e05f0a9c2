"""Looks after one workflow for as long as it is placed on this process: its occurrences and its open alerts."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from noemata.coordination.coordinator import CoordinationError
from noemata.errors import NoemataError, SchemaOutdatedError, describe
from noemata.evaluation.state import open_alerts
from noemata.events import Event
from noemata.runtime.chain import Chain, Record
from noemata.runtime.context import Context
from noemata.runtime.run import Occurrence, Run, share_key
from noemata.runtime.starting_state import farewells
from noemata.times import SECOND, Millis
from noemata.workspace.schedule import Schedule
from noemata.workspace.workflow import Workflow

log = logging.getLogger(__name__)

# Waking at the next tick is soon enough for a lease that another run holds.
_NEXT_TICK = 0
RETRY = 5 * SECOND


def due_occurrences(
    schedule: Schedule, cursor: Millis | None, now: Millis, retention: Millis
) -> tuple[list[Millis], int]:
    """Oldest first, with how many are skipped. An expired cursor owes only the latest, but still never goes back."""
    if cursor is not None and now - cursor > retention:
        return [at for at in [schedule.latest(now)] if at > cursor], 0
    return schedule.due(cursor, now)


class Steward:
    def __init__(self, ref: str, context: Context) -> None:
        self.assigned = True
        self._context = context
        self._chain = Chain(ref, context.storage)
        self._wake = asyncio.Event()
        self._record_changed = False
        self._announced = False
        # Of the state whose alerts the outbox is resending.
        self._held_nonce: str | None = None
        self._holds_alerts = False
        self._last_query_seconds: float | None = None
        self._last_complaint = ""

    def wake(self, *, record_changed: bool = False) -> None:
        self._record_changed |= record_changed
        self._wake.set()

    async def serve(self) -> None:
        """Returns once the workflow is no longer assigned and its run, if any, has ended."""
        try:
            while self.assigned or self._lingers():
                self._wake.clear()
                until = await self._attend_safely()
                if self.assigned or self._lingers():
                    await self._context.alarms.sleep(self._wake, until)
        finally:
            self._context.outbox.release(self._chain.ref)
            self._announce(False)

    async def _attend_safely(self) -> Millis | None:
        try:
            return await (self._attend() if self.assigned else self._watch_successor())
        except SchemaOutdatedError:
            raise
        except Exception as error:
            self._complain(error)
            self._chain.forget()
            # A coordinator that is down has its own metric, and says nothing about this workflow.
            if self._announced and not isinstance(error, CoordinationError):
                self._context.observer.state_loaded(self._chain.ref, firing=0, last_success=None, failing=True)
            return self._now() + RETRY

    def _lingers(self) -> bool:
        """Replicas notice an outage one by one, and a successor that cannot load our alerts would let them lapse."""
        return self._holds_alerts and not self._context.reaches_clickhouse and not self._context.stopping

    async def _watch_successor(self) -> Millis:
        self._announce(False)
        self._chain.forget()
        record = await self._chain.patient_record()
        if record.nonce != self._held_nonce:
            self._context.outbox.release(self._chain.ref)
            self._held_nonce, self._holds_alerts = None, False
        return _NEXT_TICK

    async def _attend(self) -> Millis | None:
        """Do the one most pressing thing, and return when to look again."""
        context, chain = self._context, self._chain
        if self._record_changed:
            self._record_changed = False
            chain.forget()
        self._announce(not context.definitions.listing.retired(chain.ref))
        record = await chain.patient_record()
        listing = context.definitions.listing
        workflow = listing.runnable(chain.ref)
        self._show(record, workflow)
        if await context.leases.is_held(record):
            await self._hold_alerts(record)
            chain.forget()
            return _NEXT_TICK
        if record.reset or (record.firing and listing.retired(chain.ref)):
            await self._resolve_alerts(record)
            return _NEXT_TICK
        if workflow and (due := self._due(workflow, record)[0]):
            await self._run(Occurrence(workflow, listing.revision_of(workflow), due[0]), record)
            self._wake.set()
            return None
        until = self._next_occurrence(workflow, record)
        if await self._hold_alerts(record):
            return until
        return min(until or self._now() + RETRY, self._now() + RETRY)

    async def _run(self, planned: Occurrence, record: Record) -> None:
        context, workflow = self._context, planned.workflow
        with context.admission.queue(share_key(context, planned), self._last_query_seconds) as turn:
            await turn.wait()
            # The wait may have been long, and nothing is consumed until the lease is taken.
            listing = context.definitions.listing
            due, skipped = self._due(workflow, record)
            if not (self.assigned and due and listing.runnable(workflow.ref) is workflow):
                return
            run = Run(context, Occurrence(workflow, listing.revision_of(workflow), due[0]), self._committed)
            lease = await context.leases.take(self._chain, record, due[0])
            if lease is None:
                return
            if skipped:
                context.observer.occurrences_skipped(workflow.ref, skipped)
            result = await run.execute(lease, turn)
        self._last_query_seconds = result.record.query_seconds if result.record.outcome == "succeeded" else None
        record = await self._chain.patient_record()
        if result.record.outcome == "failed" and self._held_nonce is None:
            await self._hold_alerts(record)
        if record.firing and not self.assigned:
            with suppress(NoemataError):
                await context.notices.post(workflow.ref)

    async def _resolve_alerts(self, record: Record) -> None:
        context, chain = self._context, self._chain
        # Another replica may have run it from a revision that is newer than ours.
        if not record.reset and not (await context.definitions.refresh()).retired(chain.ref):
            return
        context.outbox.emit(await farewells(chain, record))
        # Clearing the lease fences a run whose owner only seemed dead.
        emptied = replace(chain.emptied(record), owner=None, token=None)
        if await chain.replace(record, emptied):
            self._committed(emptied.nonce, tuple)

    async def _hold_alerts(self, record: Record) -> bool:
        """False when the state could not be read. The alerts held so far stay held."""
        if record.nonce != self._held_nonce:
            try:
                state = await self._chain.state(record) if record.firing else None
                self._committed(record.nonce, lambda: open_alerts(state) if state else ())
            except NoemataError as error:
                self._complain(error)
                return False
        return True

    def _committed(self, nonce: str, alerts: Callable[[], Sequence[Event]]) -> None:
        if nonce != self._held_nonce:
            held = alerts()
            self._context.outbox.hold_open(self._chain.ref, held)
            self._held_nonce, self._holds_alerts, self._last_complaint = nonce, bool(held), ""

    def _due(self, workflow: Workflow, record: Record) -> tuple[list[Millis], int]:
        if workflow.schedule is None:
            return [], 0
        return due_occurrences(workflow.schedule, record.cursor, self._now(), self._context.storage.retention)

    def _next_occurrence(self, workflow: Workflow | None, record: Record) -> Millis | None:
        if workflow is None or workflow.schedule is None:
            return None
        schedule = workflow.schedule
        return schedule.latest(self._now()) if record.cursor is None else schedule.next_after(record.cursor)

    def _show(self, record: Record, workflow: Workflow | None) -> None:
        if self._announced:
            observer, ref = self._context.observer, self._chain.ref
            failing = record.error is not None
            observer.state_loaded(ref, firing=record.firing, last_success=record.last_success, failing=failing)
            observer.next_occurrence(ref, self._next_occurrence(workflow, record))

    def _announce(self, scheduled: bool) -> None:
        if scheduled != self._announced:
            self._announced = scheduled
            observer = self._context.observer
            (observer.workflow_gained if scheduled else observer.workflow_lost)(self._chain.ref)

    def _complain(self, error: Exception) -> None:
        if (message := describe(error)) != self._last_complaint:
            self._last_complaint = message
            details = {"workflow": self._chain.ref, "error": message}
            log.error("workflow.unreadable", extra=details, exc_info=not isinstance(error, NoemataError))

    def _now(self) -> Millis:
        return self._context.storage.clock()
