"""One occurrence of one workflow, slice by slice."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from noemata.alerts.events import Event
from noemata.clickhouse.database import ExternalTable
from noemata.detectors.base import Reading
from noemata.evaluation import tables
from noemata.evaluation.event_builder import EventBuilder
from noemata.evaluation.state import NO_MEMORY, State, StepState, decode_part, decode_state
from noemata.queries.ports import Caller, Queries, Rows, Usage
from noemata.sql.render import read_sql, step_sql
from noemata.sql.scan import Groups, Read, Scan
from noemata.support.errors import NoemataError
from noemata.support.times import SECOND, Millis, format_duration, format_time
from noemata.workspace.plan import DetectorStep, EmitStep, PlannedStep, QueryStep, StateStep
from noemata.workspace.workflow import Workflow

__all__ = ["CatchUpError", "Evaluation", "Slice", "Trace", "Usage"]

Result = TypeVar("Result")

# Fewer take less time than a thread's turn would cost.
MANY_ROWS = 2000
# Roughly, in a detector's stored memory.
BYTES_PER_ROW = 40
# ClickHouse gives groups in no set order, and equal state should be equal bytes.
_SORTED = msgspec.json.Encoder(order="deterministic")


class CatchUpError(NoemataError):
    """The occurrence gave up on filling buckets. The next one goes on from what was committed."""


@dataclass(frozen=True, slots=True)
class Slice:
    # False for a yield: `state` then holds the batch's progress, and there are no events yet.
    done: bool
    state: bytes
    events: Sequence[Event] = ()
    open_alerts: Sequence[Event] = ()
    template_errors: Sequence[str] = ()


@dataclass(slots=True)
class Trace:
    """Filled in for someone who wants to know why."""

    # Whether to keep the SQL, as (step, SQL).
    statements: list[tuple[str, str]] | None = None
    # Whether to try each step's templates even when it has no event.
    rehearse: bool = False
    readings: list[tuple[DetectorStep, Sequence[Reading]]] = field(default_factory=list)
    template_errors: list[tuple[str, str]] = field(default_factory=list)
    # Whether a detector ended with no verdict, as it does when it has only seeded.
    seeded: bool = False
    # The step that is running, or that failed.
    step: PlannedStep | None = None


@dataclass(frozen=True, slots=True)
class Circumstances:
    """What only a scheduler knows about an occurrence."""

    # For how long occurrences were missed just before this one.
    gap: Millis = 0
    # When ClickHouse was down, as (start, end).
    outages: Sequence[tuple[Millis, Millis]] = ()
    external_labels: Mapping[str, str] = field(default_factory=dict)


UNDISTURBED = Circumstances()


class Evaluation:
    def __init__(
        self,
        workflow: Workflow,
        *,
        time_end: Millis,
        state: bytes | None,
        params: Mapping[str, str] | None = None,
        trace: Trace | None = None,
        circumstances: Circumstances = UNDISTURBED,
    ) -> None:
        self.usage = Usage()
        self._circumstances = circumstances
        self._workflow, self._end, self._stored, self._given = workflow, time_end, state, params or {}
        self._trace = trace
        self._run: _Run | None = None

    async def advance(self, queries: Queries, *, state_id: str, timeout: float) -> Slice:
        """Runs steps until one yields or all are done. `state_id` names the state that is committed now."""
        self.usage = Usage()
        deadline = asyncio.get_running_loop().time() + timeout
        if self._run is None:
            self._run = _Run(self._workflow, self._end, decode_state(self._stored), self._given, self._trace, state_id)
            self._stored = None
        return await self._run.advance(queries, Caller(self._workflow.ref, self._workflow.limits, deadline, self.usage))


async def _without_stalling(rows: int, work: Callable[[], Result]) -> Result:
    """Seconds of work on the event loop would make other replicas take this process for dead."""
    return work() if rows < MANY_ROWS else await asyncio.to_thread(work)


class _Run:
    """What finished steps leave stays here until the last step is done. Only a batch's progress is committed before."""

    def __init__(
        self,
        workflow: Workflow,
        end: Millis,
        state: State,
        given: Mapping[str, str],
        trace: Trace | None,
        state_id: str,
    ) -> None:
        plan = workflow.plan_for(given)
        self._steps, self._end, self._trace = plan.steps, end, trace
        self._scope = msgspec.json.encode(given, order="sorted").decode() if given else ""
        self._committed = state
        self._finished = State({}, dict(state.tables))
        self._builder = EventBuilder(workflow, plan.params, given, end)
        self._builder.state_id = state_id if state.origin is None else state.origin
        self._rows: dict[str, Rows] = {}
        self._position = 0
        # Of the step at that position: the seconds that its batches have taken, or None before the first.
        self._worked: float | None = None

    async def advance(self, queries: Queries, caller: Caller) -> Slice:
        self._queries, self._caller = queries, caller
        for step in self._steps[self._position :]:
            if self._trace:
                self._trace.step = step
            if step.freshness and self._worked is None:
                await self._require_fresh(step, step.freshness)
            if not await self._perform(step):
                self._committed.origin = self._builder.state_id
                return Slice(False, self._committed.encode(), open_alerts=self._committed.open_alerts())
            self._position, self._worked = self._position + 1, None
        return self._finish()

    def _finish(self) -> Slice:
        state, builder = self._finished, self._builder
        removed: list[Event] = []
        for key, step in self._committed.steps.items():
            if key in state.steps:
                continue
            if self._scope and step.scope != self._scope:
                state.steps[key] = step
            else:
                # Its step is gone, renamed or grouped otherwise, and nothing else would ever resolve these.
                removed += builder.removals(step.alerts.values())
        if self._trace:
            self._trace.template_errors = list(builder.template_errors)
        errors = [f"{field}: {message}" for field, message in builder.template_errors]
        # Removals go first: a step's successor may fire with the same labels.
        return Slice(True, state.encode(), removed + builder.events, state.open_alerts(), errors)

    async def _perform(self, step: PlannedStep) -> bool:
        """False when the step yields."""
        first_event = len(self._builder.events)
        match step:
            case DetectorStep():
                if not await self._detect(step):
                    return False
                self._keep_events(step, first_event, step.spec.group_by)
            case QueryStep():
                start = self._end - step.window
                self._caller.usage.reach_back(start)
                sql = step_sql(step.query, step.view, start, self._end)
                self._rows[step.name] = await self._select(step, sql, self._tables(step))
            case StateStep():
                self._rows[step.name] = await self._carry(step)
            case EmitStep():
                rows = self._rows[step.spec.source]
                await _without_stalling(len(rows.values), lambda: self._builder.emit(step, rows))
                if self._trace and self._trace.rehearse and not rows.values:
                    self._builder.rehearse(step, rows.names)
                self._keep_events(step, first_event, step.spec.key)
        return True

    async def _detect(self, step: DetectorStep) -> bool:
        detector, key = step.detector, step.state_key + self._scope
        worked, clock = self._worked or 0.0, asyncio.get_running_loop().time
        if detector.max_catch_up and worked * SECOND >= detector.max_catch_up:
            raise CatchUpError(
                f"there is no verdict yet: buckets are still missing after {format_duration(detector.max_catch_up)} "
                "of work (catch_up.max_duration); the next occurrence goes on from here"
            )
        started = clock()
        before = self._committed.steps.get(key) or StepState()
        memory = None if before.memory == NO_MEMORY else decode_part(detector.decoder, before.memory)
        memory, read = detector.next_read(memory, self._end)
        self._caller.usage.reach_back(read.start)
        groups = await self._read(step, read)
        if not groups.keys and detector.reads_empty and not read.scan.groups:
            read = msgspec.structs.replace(read, empty=True)
            groups = await self._read(step, read)
        size = len(groups.keys) + len(before.memory) // BYTES_PER_ROW
        done = await _without_stalling(size, lambda: self._fold(step, before, memory, read, groups))
        self._worked = worked + clock() - started
        return done

    def _fold(self, step: DetectorStep, before: StepState, memory: object, read: Read, groups: Groups) -> bool:
        detector, key = step.detector, step.state_key + self._scope
        folded = detector.fold(memory, read, groups, self._end)
        after = StepState(msgspec.Raw(_SORTED.encode(folded.memory)), before.alerts, before.refreshed, self._scope)
        if not folded.done:
            self._committed.steps[key] = after
            return False
        if folded.readings is not None:
            self._builder.reconcile(step, after, folded.readings)
        self._finished.steps[key] = after
        if self._trace:
            self._trace.seeded |= folded.readings is None
            self._trace.readings.append((step, folded.readings or []))
            if self._trace.rehearse:
                self._builder.rehearse(step, [*step.spec.group_by, *detector.detail_names], folded.readings or [])
        return True

    async def _carry(self, step: StateStep) -> Rows:
        key = step.spec.key + self._scope
        if step.spec.set:
            self._finished.tables[key] = self._rows[step.spec.set]
            return self._finished.tables[key]
        stored, wanted = self._finished.tables.get(key), tables.no_rows(step.spec.columns or {})
        if stored is None or not stored.values:
            return wanted
        if (list(stored.names), list(stored.types)) == (wanted.names, wanted.types):
            return stored
        sql = tables.conversion_sql(step.spec.key, stored, wanted)
        return await self._select(step, sql, [stored.as_table(tables.STORED_TABLE)])

    async def _require_fresh(self, step: PlannedStep, probe: Scan) -> None:
        staleness = probe.view.default_timerange
        start = self._end - staleness
        if not (await self._read(step, Read(probe, start, self._end))).keys:
            raise NoemataError(
                f"the source is stale: it has no row from {format_time(start)} to {format_time(self._end)}, "
                f"and its frame's max_staleness is {format_duration(staleness)}"
            )

    async def _read(self, step: PlannedStep, read: Read) -> Groups:
        if self._trace and self._trace.statements is not None:
            self._trace.statements.append((step.name, read_sql(read)))
        return await self._queries.read(read, self._caller, self._tables(step))

    async def _select(self, step: PlannedStep, sql: str, inputs: Sequence[ExternalTable]) -> Rows:
        if self._trace and self._trace.statements is not None:
            self._trace.statements.append((step.name, sql))
        return await self._queries.select(sql, self._caller, inputs)

    def _tables(self, step: PlannedStep) -> list[ExternalTable]:
        return [self._rows[name].as_table(name) for name in step.inputs]

    def _keep_events(self, step: PlannedStep, first: int, group: Sequence[str]) -> None:
        if any(step.name in later.inputs for later in self._steps):
            self._rows[step.name] = tables.event_rows(self._builder.events[first:], group)
