"""One admitted occurrence: load, evaluate, emit, publish, and again for each slice that it yields."""

import asyncio
import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from noemata.alerts.events import Event
from noemata.evaluation.evaluation import Evaluation, Slice
from noemata.evaluation.state import open_alerts
from noemata.scheduling.context import Context
from noemata.scheduling.open_alerts import OpenAlerts
from noemata.scheduling.queue import Turn
from noemata.scheduling.starting_state import StartingState, starting_state
from noemata.state.lease import Lease, LeaseLostError
from noemata.state.payloads import PayloadMissingError
from noemata.state.store import Record
from noemata.support.errors import NoemataError, SchemaOutdatedError, describe
from noemata.support.times import SECOND, Millis, format_duration
from noemata.telemetry.runs import Outcome, RunRecord, Trigger
from noemata.workspace.plan import DetectorStep
from noemata.workspace.workflow import Workflow

log = logging.getLogger(__name__)

# The record must stay small. The run's own record has the whole message.
ERROR_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class Occurrence:
    workflow: Workflow
    revision: str | None
    at: Millis
    trigger: Trigger = "schedule"
    params: Mapping[str, str] | None = None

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


def share_key(context: Context, occurrence: Occurrence) -> Hashable | None:
    scan_key = occurrence.workflow.scan_key
    return (scan_key, occurrence.time_end) if scan_key and context.config.shared_scans else None


def _rows_read(workflow: Workflow) -> list[str]:
    """Changes with the borrowed view, which a workflow's own fields do not show."""
    return [step.detector.scan.meaning() for step in workflow.plan.steps if isinstance(step, DetectorStep)]


class Run:
    def __init__(self, context: Context, occurrence: Occurrence, alerts: OpenAlerts) -> None:
        self._context = context
        self._occurrence = occurrence
        self._alerts = alerts
        self._budget = (occurrence.workflow.timeout or context.config.timeout) / SECOND
        self._monotonic = asyncio.get_running_loop().time
        self._evaluation: Evaluation | None = None
        self._start: StartingState | None = None
        self._events: list[Event] = []
        self._begin_slice()
        self._lag: float | None = (self._started_at - occurrence.at) / SECOND

    async def execute(self, lease: Lease, turn: Turn) -> RunResult:
        """The budget has been running since this run was made, just before its admission."""
        try:
            record = await self._slice(lease, turn)
            while record.outcome == "yielded":
                with self._context.admission.queue(None, record.query_seconds) as turn:
                    await turn.wait()
                    if self._superseded():
                        await self._release(lease, None)
                        break
                    self._begin_slice()
                    record = await self._slice(lease, turn)
            return RunResult(record, self._events)
        finally:
            self._context.leases.end(lease)

    def _begin_slice(self) -> None:
        self._began = self._monotonic()
        self._started_at = self._context.storage.clock()
        self._lag = None
        self._evaluated = False

    def _superseded(self) -> bool:
        """The next occurrence goes on from the committed progress, if that still fits the definition."""
        workflow = self._occurrence.workflow
        current = self._context.definitions.listing.runnable(workflow.ref)
        return self._context.stopping or current != workflow or _rows_read(current) != _rows_read(workflow)

    async def _slice(self, lease: Lease, turn: Turn) -> RunRecord:
        result = None
        try:
            with turn:
                start = self._start or await self._load(lease)
                await turn.align()
                result = await self._evaluate(start)
            events = [*start.farewells, *result.events]
            self._events += events
            self._context.outbox.emit(events)
            try:
                await self._publish(lease, result)
            except NoemataError:
                self._alerts.unpublished(start.state_id, events)
                raise
            if result.done:
                self._alerts.correct(start.state_id, events, self._occurrence.time_end)
            self._remaining("during publication, which was completed")
        except SchemaOutdatedError:
            raise
        except Exception as error:
            if not isinstance(error, NoemataError):
                log.exception("run.crashed", extra={"workflow": lease.chain.ref})
            # Reported first, because releasing waits for a coordinator that may be down.
            record = self._report(lease, "failed", result, describe(error))
            await self._release(lease, error)
            return record
        return self._report(lease, "succeeded" if result.done else "yielded", result, None)

    async def _load(self, lease: Lease) -> StartingState:
        record = await lease.chain.patient_record()
        if not lease.holds(record):
            raise LeaseLostError
        start = await starting_state(lease, record, self._occurrence.workflow.version, self._alerts, self._context)
        if state := start.state:
            self._alerts.committed(start.state_id, lambda: open_alerts(state))
        return start

    async def _evaluate(self, start: StartingState) -> Slice:
        self._start = start
        remaining = self._remaining("before any step ran")
        occurrence = self._occurrence
        if self._evaluation is None:
            self._evaluation = Evaluation(
                occurrence.workflow, time_end=occurrence.time_end, state=start.state, params=occurrence.params
            )
        self._evaluated = True
        try:
            async with asyncio.timeout(remaining):
                return await self._evaluation.advance(self._context.queries, state_id=start.state_id, timeout=remaining)
        except TimeoutError:
            raise BudgetError(self._budget, "while its steps ran") from None

    async def _publish(self, lease: Lease, result: Slice) -> None:
        chain, storage = lease.chain, self._context.storage
        pointer = await storage.payloads.write(chain.folder, result.state, storage.clock())

        def published(record: Record) -> Record:
            storage.payloads.superseded(chain.folder, record.payload)
            version, firing = self._occurrence.workflow.version, len(result.open_alerts)
            record = replace(chain.emptied(record), payload=pointer, version=version, firing=firing)
            if not result.done:
                return record
            return replace(record, owner=None, token=None, error=None, last_success=storage.clock())

        record = await lease.change(published)
        self._start = StartingState(result.state, record.state_id)
        self._alerts.committed(record.state_id, lambda: result.open_alerts)

    async def _release(self, lease: Lease, error: Exception | None) -> None:
        chain = lease.chain

        def released(record: Record) -> Record:
            record = replace(record, owner=None, token=None)
            if error is None:
                return record
            missing_since = None if self._start else record.missing_since
            if isinstance(error, PayloadMissingError):
                missing_since = record.missing_since or chain.storage.clock()
            return replace(record, missing_since=missing_since, error=describe(error)[:ERROR_CHARACTERS])

        try:
            await lease.change(released)
        except LeaseLostError:
            # Publishing gave the lease up. An overrun found after that still belongs in the record.
            record = await chain.patient_record()
            if self._start and record.state_id == self._start.state_id and record.token is None:
                await chain.replace(record, released(record))

    def _remaining(self, when: str) -> float:
        remaining = self._began + self._budget - self._monotonic()
        if remaining <= 0:
            raise BudgetError(self._budget, when)
        return remaining

    def _report(self, lease: Lease, outcome: Outcome, result: Slice | None, error: str | None) -> RunRecord:
        occurrence = self._occurrence
        usage = self._evaluation.usage if self._evaluation and self._evaluated else None
        record = RunRecord(
            run_id=lease.token,
            workflow=occurrence.workflow.ref,
            revision=occurrence.revision,
            trigger=occurrence.trigger,
            occurrence=occurrence.at,
            window_start=usage.window_start if usage else None,
            window_end=occurrence.time_end,
            started_at=self._started_at,
            duration_seconds=self._monotonic() - self._began,
            lag_seconds=self._lag if occurrence.trigger == "schedule" else None,
            outcome=outcome,
            queries=usage.queries if usage else 0,
            query_seconds=usage.query_seconds if usage else 0.0,
            rows=usage.rows if usage else 0,
            events=len(self._events),
            firing=len(result.open_alerts) if result else 0,
            template_errors=tuple(result.template_errors) if result else (),
            error=error,
        )
        self._context.observer.run_finished(record)
        return record
