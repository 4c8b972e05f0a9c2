"""One occurrence of one workflow: load, admit, evaluate and commit, and again for each slice that it yields."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from noemata.alerts.events import Event
from noemata.clickhouse.database import UnreachableError
from noemata.evaluation.evaluation import Circumstances, Evaluation, Slice
from noemata.evaluation.scopes import beyond_defaults
from noemata.queries.ports import Usage
from noemata.queries.sharing import SharedScans
from noemata.scheduling.context import Context
from noemata.scheduling.turn import Turn
from noemata.state.commit import Transaction
from noemata.state.lease import Lease
from noemata.state.payloads import PayloadMissingError
from noemata.state.record import Record
from noemata.state.store import StateStore
from noemata.support.errors import NoemataError, SchemaOutdatedError, describe
from noemata.support.times import MINUTE, SECOND, Millis, format_duration
from noemata.telemetry.runs import Outcome, RunRecord, Trigger
from noemata.workspace.plan import DetectorStep
from noemata.workspace.workflow import Workflow

log = logging.getLogger(__name__)

# The record must stay small. The run's own record has the whole message.
ERROR_CHARACTERS = 300
# A success goes unwritten only if the next admission is this near, since a crash would leave it unknown until then.
QUIET_INTERVAL = 5 * MINUTE
# A shorter gap in a workflow's runs is a hiccup, which a pending alert need not allow for.
SHORT_GAP = MINUTE


@dataclass(frozen=True, slots=True)
class Occurrence:
    workflow: Workflow
    revision: str | None
    at: Millis
    trigger: Trigger = "schedule"
    params: Mapping[str, str] | None = None
    # Who asked for it.
    user: str | None = None

    @property
    def time_end(self) -> Millis:
        return self.at - (self.workflow.schedule.delay if self.workflow.schedule else 0)


@dataclass(frozen=True, slots=True)
class RunResult:
    # That of the last slice.
    record: RunRecord
    events: Sequence[Event]


class BudgetError(NoemataError):
    def __init__(self, seconds: float, when: str) -> None:
        super().__init__(f"the budget of {format_duration(round(seconds * SECOND))} ran out {when}")


class Run:
    """`seen` is the record as it was read, and `free` the same without its last lease."""

    def __init__(self, context: Context, store: StateStore, workflow: Workflow, seen: Record, free: Record) -> None:
        self._context, self._store, self.workflow, self._seen, self._free = context, store, workflow, seen, free
        self._transaction = Transaction(store, context.delivery, seen, workflow.version)
        self._budget = (workflow.timeout or context.config.timeout) / SECOND
        self._monotonic = asyncio.get_running_loop().time
        self._load_error: NoemataError | None = None
        self._evaluation: Evaluation | None = None
        self._events: list[Event] = []
        self._lag: float | None = None

    async def load(self) -> None:
        """Before admission, whose write proves that this is still current. So a store that is down consumes nothing."""
        try:
            await self._transaction.load()
        except UnreachableError:
            raise
        except NoemataError as error:
            if not await self._context.clickhouse.check():
                raise UnreachableError(str(error)) from None
            self._load_error = error

    async def admit(self, occurrence: Occurrence, admission: int | None) -> Lease | None:
        """The budget starts here."""
        context, self._occurrence = self._context, occurrence
        record = self._free.with_acknowledged(context.delivery.acknowledged(self._store.ref))
        self._begin_slice()
        if occurrence.trigger == "schedule" and (schedule := self.workflow.schedule):
            self._lag = (self._started_at - occurrence.at) / SECOND
            is_frequent = schedule.next_after(occurrence.at) - occurrence.at <= QUIET_INTERVAL
            is_healthy = record.last_success and not record.error
            quiet = (admission, self._started_at) if admission and is_frequent and is_healthy else None
            record = replace(record, cursor=occurrence.at, admission=quiet)
        lease = await context.leases.take(self._store, self._seen, record)
        if lease:
            self._transaction.admitted(lease.record)
        return lease

    async def execute(self, lease: Lease, scans: SharedScans) -> RunResult:
        context = self._context
        try:
            record = await self._slice(lease, scans)
            while record.outcome == "yielded":
                async with Turn(context, self.workflow, [self.workflow.ref]) as turn:
                    if self._superseded():
                        with suppress(NoemataError):
                            await lease.write(lease.record.released())
                        break
                    self._begin_slice()
                    record = await self._slice(lease, SharedScans(context.queries, turn.send, context.kept_out, 1))
            return RunResult(record, self._events)
        finally:
            context.leases.end(lease)

    async def _slice(self, lease: Lease, scans: SharedScans) -> RunRecord:
        result, transaction, occurrence = None, self._transaction, self._occurrence
        try:
            result = await self._evaluate(lease, scans)
            events = await transaction.commit(lease, result, occurrence.at, scheduled=occurrence.trigger == "schedule")
            if events is not None:
                self._events += events
                self._context.observer.alerts_changed(self.workflow.ref, [*result.pending_changes, *events])
                if transaction.lost:
                    self._context.observer.state_lost(self.workflow.ref, transaction.lost)
                    transaction.lost = None
                self._remaining("during its commit, which was completed")
        except SchemaOutdatedError:
            raise
        except Exception as error:
            if not isinstance(error, NoemataError):
                log.exception("run.crashed", extra={"workflow": self.workflow.ref})
            # Reported first, because the record waits for a coordinator that may be down.
            record = self._report(lease, "failed", result, describe(error))
            await self._record_failure(lease, error, evaluating=self._evaluation is not None and result is None)
            return record
        return self._report(lease, "succeeded" if result.done else "yielded", result, None)

    async def _evaluate(self, lease: Lease, scans: SharedScans) -> Slice:
        try:
            evaluation = self._evaluation = self._evaluation or await self._begin(lease.record)
            timeout = self._remaining("before any step ran")
            try:
                return await evaluation.advance(scans, state_id=self._transaction.state_id, timeout=timeout)
            finally:
                self._usage = evaluation.usage
        finally:
            scans.leave()

    async def _begin(self, record: Record) -> Evaluation:
        if self._load_error:
            raise self._load_error
        context, occurrence, schedule = self._context, self._occurrence, self.workflow.schedule
        state, last_run = await self._transaction.begin(record, occurrence.time_end)
        last_run = last_run or record.last_success
        gap = occurrence.at - schedule.next_after(last_run) if schedule and last_run else 0
        outages, labels = context.clickhouse.outages, context.config.delivery.external_labels
        listed, revision = context.definitions.listing.workflows, context.definitions.listing.revision
        # If a rollback has just put its old ref in its place, that is no other workflow.
        refs = listed if self.workflow.ref in listed else ()
        known = Circumstances(
            gap if gap > SHORT_GAP else 0, outages, labels, refs, revision.managed_by if revision else None
        )
        return Evaluation(
            self.workflow, time_end=occurrence.time_end, state=state, params=occurrence.params, circumstances=known
        )

    async def _record_failure(self, lease: Lease, error: Exception, *, evaluating: bool) -> None:
        store, missing_since = self._store, lease.record.missing_since
        if isinstance(error, PayloadMissingError):
            missing_since = missing_since or store.storage.clock()
        elif self._evaluation and not self._transaction.lost:
            missing_since = None
        failed = replace(lease.record.released(), missing_since=missing_since, error=describe(error)[:ERROR_CHARACTERS])
        if evaluating and beyond_defaults(self._occurrence.params or {}, self.workflow.params):
            # The fault may be in the params, and whoever gave them sees it in the result.
            failed = replace(failed, error=lease.record.error)
        # The runner remembers a failure that cannot be written.
        with suppress(NoemataError):
            if lease.record.token is None:
                # The commit gave the lease up. An overrun found after that still belongs in the record.
                if (record := await store.patient_record()) == lease.record:
                    await store.replace(record, failed)
            elif not lease.refusal:
                await lease.write(failed)

    def _begin_slice(self) -> None:
        self._began, self._started_at = self._monotonic(), self._store.storage.clock()
        self._lag = None
        self._usage = Usage()

    def _superseded(self) -> bool:
        """The next occurrence goes on from the committed progress, if that still fits the definition."""
        current = self._context.definitions.listing.runnable(self.workflow.ref)
        return self._context.stopping or current != self.workflow or _rows_read(current) != _rows_read(self.workflow)

    def _remaining(self, when: str) -> float:
        remaining = self._began + self._budget + self._usage.waited_seconds - self._monotonic()
        if remaining <= 0:
            raise BudgetError(self._budget, when)
        return remaining

    def _report(self, lease: Lease, outcome: Outcome, result: Slice | None, error: str | None) -> RunRecord:
        occurrence, usage, schedule = self._occurrence, self._usage, self.workflow.schedule
        record = RunRecord(
            run_id=lease.token,
            workflow=self.workflow.ref,
            revision=occurrence.revision,
            trigger=occurrence.trigger,
            occurrence=occurrence.at,
            window_start=usage.window_start,
            window_end=occurrence.time_end,
            started_at=self._started_at,
            duration_seconds=self._monotonic() - self._began,
            lag_seconds=self._lag,
            outcome=outcome,
            queries=usage.queries,
            query_seconds=usage.query_seconds,
            rows=usage.rows,
            events=len(self._events),
            firing=len(result.open_alerts) if result else 0,
            template_errors=tuple(result.template_errors) if result else (),
            error=error,
            user=occurrence.user,
            params=dict(occurrence.params or {}),
            pending=result.pending if result else None,
            interval_seconds=(schedule.next_after(occurrence.at) - occurrence.at) / SECOND if schedule else None,
        )
        self._context.observer.run_finished(record)
        return record


def _rows_read(workflow: Workflow) -> list[str]:
    """Changes with the borrowed view, which a workflow's own fields do not show."""
    return [step.detector.scan.meaning() for step in workflow.plan.steps if isinstance(step, DetectorStep)]
