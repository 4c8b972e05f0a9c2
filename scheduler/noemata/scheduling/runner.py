"""Looks after one workflow for as long as it is placed on this process: its occurrences and its open alerts."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from noemata.coordination.coordinator import CoordinationError
from noemata.evaluation.state import open_alerts
from noemata.scheduling.context import Context
from noemata.scheduling.open_alerts import OpenAlerts
from noemata.scheduling.run import Occurrence, Run, share_key
from noemata.scheduling.starting_state import farewells
from noemata.state.store import NO_RECORD, Chain, Record
from noemata.support.errors import NoemataError, SchemaOutdatedError, describe
from noemata.support.times import MINUTE, SECOND, Millis, format_time
from noemata.workspace.schedule import Schedule
from noemata.workspace.workflow import Workflow

log = logging.getLogger(__name__)

# Waking at the next tick is soon enough for a lease that another run holds.
_NEXT_TICK = 0
RETRY = 5 * SECOND
# A notice can be lost and state can expire, so a workflow with open alerts never sleeps longer without a look.
RECHECK = MINUTE
# Far more than clocks that are kept in step ever differ by.
CURSOR_LEAD = MINUTE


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
        self._alerts = OpenAlerts(ref, context.outbox, resends=True)
        self._wake = asyncio.Event()
        self._record_changed = False
        self._recheck_at: Millis | None = None
        self._announced = False
        self._shown = NO_RECORD
        self._last_query_seconds: float | None = None
        self._last_complaint = ""

    def wake(self, *, record_changed: bool = False) -> None:
        self._record_changed |= record_changed
        self._wake.set()

    async def serve(self) -> None:
        """Returns once the workflow is no longer assigned and its run, if any, has ended."""
        try:
            while self.assigned or self._alerts.held:
                self._wake.clear()
                until = await self._attend_safely()
                if self.assigned or self._alerts.held:
                    await self._context.alarms.sleep(self._wake, until)
        finally:
            self._alerts.release()
            self._announce(False)

    async def _attend_safely(self) -> Millis | None:
        try:
            return await (self._attend() if self.assigned else self._hand_over())
        except SchemaOutdatedError:
            raise
        except Exception as error:
            self._complain(error)
            self._chain.forget()
            if self._context.stopping:
                self._alerts.release()
            # A coordinator that is down has its own metric, and says nothing about this workflow.
            if not isinstance(error, CoordinationError):
                self._show(self._shown, failing=True)
            return self._now() + RETRY

    async def _hand_over(self) -> Millis:
        context, chain = self._context, self._chain
        self._announce(False)
        if not (context.reaches_clickhouse or context.stopping):
            # Replicas notice an outage one by one, and a successor that cannot load our alerts would let them lapse.
            chain.forget()
            if (await chain.record()).state_id == self._alerts.state_id:
                return _NEXT_TICK
        self._alerts.release()
        if not context.stopping:
            # The successor may have read the record before our last run, and have no reason to read it again.
            with suppress(NoemataError):
                await context.notices.post(chain.ref)
        return _NEXT_TICK

    async def _attend(self) -> Millis | None:
        """Do the one most pressing thing, and return when to look again."""
        context, chain = self._context, self._chain
        if self._record_changed or (self._recheck_at is not None and self._now() >= self._recheck_at):
            self._record_changed = False
            chain.forget()
        self._recheck_at = None
        self._announce(not context.definitions.listing.retired(chain.ref))
        record = await chain.patient_record()
        listing = context.definitions.listing
        workflow = listing.runnable(chain.ref)
        until = self._next_occurrence(workflow, record)
        self._show(record, failing=record.error is not None)
        if self._announced:
            context.observer.next_occurrence(chain.ref, until)
        if await context.leases.is_held(record):
            await self._hold_alerts(record)
            chain.forget()
            return _NEXT_TICK
        if record.reset or (record.firing and (listing.retired(chain.ref) or not chain.live_payload(record))):
            await self._resolve_alerts(record)
            return _NEXT_TICK
        if workflow and (due := self._due(workflow, record)[0]):
            await self._run(Occurrence(workflow, listing.revision_of(workflow), due[0]), record)
            self._wake.set()
            return None
        held = await self._hold_alerts(record)
        if until is not None and record.cursor is not None and record.cursor > self._now() + CURSOR_LEAD:
            raise NoemataError(
                f"its last occurrence, {format_time(record.cursor)}, lies in the future, so a scheduler's clock is or "
                "was wrong; it runs again after that time, or at once under a new id"
            )
        if held:
            self._last_complaint = ""
        if record.firing:
            self._recheck_at = self._now() + (RECHECK if held else RETRY)
        return min((at for at in (until, self._recheck_at) if at is not None), default=None)

    async def _run(self, planned: Occurrence, record: Record) -> None:
        context, workflow = self._context, planned.workflow
        with context.admission.queue(share_key(context, planned), self._last_query_seconds) as turn:
            await turn.wait()
            # The wait may have been long, and nothing is consumed until the lease is taken.
            listing = context.definitions.listing
            due, skipped = self._due(workflow, record)
            if not (self.assigned and due and listing.runnable(workflow.ref) is workflow):
                return
            run = Run(context, Occurrence(workflow, listing.revision_of(workflow), due[0]), self._alerts)
            lease = await context.leases.take(self._chain, record, due[0])
            if lease is None:
                return
            if skipped:
                context.observer.occurrences_skipped(workflow.ref, skipped)
            result = await run.execute(lease, turn)
        self._last_query_seconds = result.record.query_seconds if result.record.outcome == "succeeded" else None
        if result.record.outcome == "failed" and self._alerts.state_id is None:
            await self._hold_alerts(await self._chain.patient_record())

    async def _resolve_alerts(self, record: Record) -> None:
        context, chain = self._context, self._chain
        # Another replica may have run a workflow that seems removed, from a revision that is newer than ours.
        seems_removed = not record.reset and chain.live_payload(record)
        if seems_removed and not (await context.definitions.refresh()).retired(chain.ref):
            return
        context.outbox.emit(await farewells(chain, record, self._alerts))
        # Clearing the lease fences a run whose owner only seemed dead.
        emptied = replace(chain.emptied(record), owner=None, token=None)
        if await chain.replace(record, emptied):
            self._alerts.committed(emptied.state_id, tuple)

    async def _hold_alerts(self, record: Record) -> bool:
        """False when the state could not be read. The alerts held so far stay held."""
        if record.state_id != self._alerts.state_id:
            try:
                state = await self._chain.state(record) if record.firing else None
                self._alerts.committed(record.state_id, lambda: open_alerts(state) if state else ())
            except NoemataError as error:
                self._complain(error)
                return False
        return True

    def _due(self, workflow: Workflow, record: Record) -> tuple[list[Millis], int]:
        if workflow.schedule is None:
            return [], 0
        return due_occurrences(workflow.schedule, record.cursor, self._now(), self._context.storage.retention)

    def _next_occurrence(self, workflow: Workflow | None, record: Record) -> Millis | None:
        if workflow is None or workflow.schedule is None:
            return None
        schedule = workflow.schedule
        return schedule.latest(self._now()) if record.cursor is None else schedule.next_after(record.cursor)

    def _show(self, record: Record, *, failing: bool) -> None:
        self._shown = record
        if self._announced:
            self._context.observer.state_loaded(
                self._chain.ref, firing=record.firing, last_success=record.last_success, failing=failing
            )

    def _announce(self, scheduled: bool) -> None:
        if scheduled != self._announced:
            self._announced = scheduled
            observer = self._context.observer
            (observer.workflow_gained if scheduled else observer.workflow_lost)(self._chain.ref)

    def _complain(self, error: Exception) -> None:
        if (message := describe(error)) != self._last_complaint:
            self._last_complaint = message
            details = {"workflow": self._chain.ref, "error": message}
            log.error("workflow.stuck", extra=details, exc_info=not isinstance(error, NoemataError))

    def _now(self) -> Millis:
        return self._context.storage.clock()
