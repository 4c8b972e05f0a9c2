"""One occurrence of one workflow, slice by slice."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import msgspec

from noemata.alerts.collisions import in_safe_order
from noemata.alerts.events import Event
from noemata.alerts.transitions import PendingChange
from noemata.clickhouse.database import ClickHouseError, ExternalTable
from noemata.config.metrics import DEFAULT_METRICS, MetricsConfig
from noemata.detectors.alerting_rule import AlertingRule
from noemata.detectors.base import Detector, Folded, Presentation, Reading
from noemata.detectors.compare import beside
from noemata.detectors.downtime import Downtime
from noemata.evaluation import scopes, state_steps, tables
from noemata.evaluation.event_builder import EventBuilder
from noemata.evaluation.pending import pending_changes
from noemata.evaluation.rendering import Renderer
from noemata.evaluation.sampling import add_samples, newsworthy
from noemata.evaluation.state import NO_MEMORY, State, StepState, decode_part, decode_state
from noemata.evaluation.time_columns import has_only_stray_epochs, with_time_columns
from noemata.queries.freshness import Freshness
from noemata.queries.ports import Caller, Queries, Rows, Usage
from noemata.queries.series import sql_of
from noemata.queries.settings import MAX_GROUPS_BYTES, MAX_ROWS_BYTES, too_large
from noemata.sql.render import step_sql
from noemata.sql.scan import GroupKey, Groups, Read
from noemata.sql.time_column import CHECK_INTERVAL, is_about_an_epoch
from noemata.sql.values import key_speller
from noemata.sql.view import View
from noemata.support.errors import NoemataError
from noemata.support.times import DAY, HOUR, SECOND, Millis, format_duration
from noemata.workspace.plan import DetectorStep, EmitStep, Plan, PlannedStep, QueryStep, StateStep
from noemata.workspace.schedule import Every
from noemata.workspace.workflow import Workflow

__all__ = ["CatchUpError", "Evaluation", "Slice", "Trace", "Usage"]

Result = TypeVar("Result")

# Fewer take less time than a thread's turn would cost.
MANY_ROWS = 2000
MANY_BYTES = 80_000
# The results that one run keeps for later steps.
MAX_HELD_BYTES = 256 * 1024 * 1024
# Its own, so that slow templates keep neither files nor other workflows waiting for a thread.
_THREADS = ThreadPoolExecutor(64, "evaluation")
# ClickHouse gives groups in no set order, and equal state should be equal bytes.
_SORTED = msgspec.json.Encoder(order="deterministic")
# Sorting more would hold every thread up for seconds. Keys that are stored already keep their order anyway.
MAX_SORTED_ROWS = 100_000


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
    # There are no events, and `state` is new only in how far it has read. The next run must be given it, but its commit
    # may wait: losing it comes to the same as a skipped occurrence, whose rows the next one reads.
    commit_can_wait: bool = False
    # How many alerts wait for their `for`. None with params, whose waits are not followed.
    pending: int | None = None
    pending_changes: Sequence[PendingChange] = ()


@dataclass(slots=True)
class Trace:
    """Filled in for someone who wants to know why."""

    # Whether to keep the SQL, as (step, SQL).
    statements: list[tuple[str, str]] | None = None
    # The tables that PromQL's statements name.
    metrics: MetricsConfig = DEFAULT_METRICS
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
    # Those of all workflows.
    refs: Container[str] = ()
    # The NoemataDeployment that published the workflow, as NAMESPACE/NAME.
    deployment: str | None = None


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
        workflow = self._workflow
        deadline = asyncio.get_running_loop().time() + timeout
        caller = Caller(workflow.ref, workflow.limits, deadline, self.usage, workflow.team)
        if self._run is None:
            size = len(self._stored or b"")
            state = await _without_stalling(size > MANY_BYTES, lambda: decode_state(self._stored))
            caller.freshness = Freshness.of_step(
                workflow.schedule.delay if workflow.schedule else None, None, self._end
            )
            plan = await with_time_columns(workflow.plan_for(self._given), queries, caller, self._end)
            self._run = _Run(
                workflow, plan, self._end, state, size, self._given, self._circumstances, self._trace, state_id
            )
            self._stored = None
        return await self._run.advance(queries, caller)


async def _without_stalling(is_slow: bool, work: Callable[[], Result]) -> Result:
    """Seconds of work on the event loop would make other replicas take this process for dead."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work) if is_slow else work()


def _as_known(groups: Groups, known: Collection[GroupKey]) -> Groups:
    """Stored state may know a group by a Map in another order, or with padding. It stays the same group."""
    spell = key_speller(groups.key_type)
    if spell is None or (fresh := set(groups.keys)).issubset(known):
        return groups
    stored = {}
    for key in known:
        # The column may have had another type then.
        with suppress(AttributeError, TypeError, ValueError, IndexError):
            if key not in fresh:
                stored[spell(key)] = key
    return msgspec.structs.replace(groups, keys=[key if key in known else stored.get(key, key) for key in groups.keys])


def _has_templates(spec: Presentation) -> bool:
    return any("{" in source for _, source in spec.templates)


class _Run:
    """What finished steps leave stays here until the last step is done. Only a batch's progress is committed before."""

    def __init__(
        self,
        workflow: Workflow,
        plan: Plan,
        end: Millis,
        state: State,
        size: int,
        given: Mapping[str, str],
        circumstances: Circumstances,
        trace: Trace | None,
        state_id: str,
    ) -> None:
        self._steps, self._end, self._trace = plan.steps, end, trace
        self._ref, self._schedule = workflow.ref, workflow.schedule
        state.rename_steps(plan.former_state_keys)
        given = scopes.params_of_run(given, workflow.params, state)
        self._scope, self._defaults = scopes.scope_of(given), workflow.params
        self._external_labels = circumstances.external_labels
        self._downtime = Downtime(circumstances.gap, circumstances.outages)
        # Whether finishing, which encodes the state, is slow.
        self._is_large = size > MANY_BYTES
        self._committed = state
        self._finished = State({}, dict(state.tables))
        self._clock = asyncio.get_running_loop().time
        self._renderer = Renderer(self._clock)
        self._builder = EventBuilder(workflow, plan.params, given, circumstances.external_labels, end, self._renderer)
        self._builder.state_id = state_id if state.origin is None else state.origin
        self._builder.refs_in_use = circumstances.refs
        self._builder.deployment = circumstances.deployment
        self._rows: dict[str, Rows] = {}
        # The steps whose memory has only read on.
        self._read_on: set[str] = set()
        self._pending = 0
        self._pending_changes: list[PendingChange] = []
        self._position = 0
        # Of the step at that position: the seconds that its batches have taken, or None before the first.
        self._worked: float | None = None

    async def advance(self, queries: Queries, caller: Caller) -> Slice:
        self._queries, self._caller = queries, caller
        for step in self._steps[self._position :]:
            if self._trace:
                self._trace.step = step
            delay = self._schedule.delay if self._schedule else None
            caller.freshness = Freshness.of_step(delay, step.freshness, self._end)
            if not await self._perform(step):
                self._committed.origin = self._builder.state_id
                state = await _without_stalling(self._is_large, self._committed.encode)
                return Slice(False, state, open_alerts=self._committed.open_alerts())
            self._position, self._worked = self._position + 1, None
            if self._rows:
                self._release_rows()
        return await _without_stalling(self._is_large, self._finish)

    def _finish(self) -> Slice:
        state, committed, builder = self._finished, self._committed, self._builder
        ended: list[Event] = []
        for key, step in committed.steps.items():
            if key in state.steps:
                continue
            if step.scope != self._scope and not scopes.is_obsolete(step.scope, self._scope, self._defaults):
                state.steps[key] = step
            else:
                # Its step or param is gone, renamed or grouped otherwise. Nothing else would resolve these.
                ended += builder.resolutions(step.alerts.values(), "removed")
        several_steps = len(state.steps.keys() | committed.steps.keys()) > 1
        # In an order that does not depend on which params ran last.
        steps = sorted(state.steps.items(), key=lambda item: item[1].scope)
        state.steps = {key: step for key, step in steps if step.alerts or step.memory != NO_MEMORY}
        if state.tables or any(step.scope for step in state.steps.values()):
            ended += builder.resolutions(
                scopes.forget_unused(state, committed.scopes, self._scope, self._end), "forgotten"
            )
        # Removals go first: a step's successor may fire with the same labels.
        events, open_alerts = ended + builder.events, state.open_alerts()
        if events and several_steps:
            events = in_safe_order(events, open_alerts, {alert.id for alert in committed.open_alerts()})
        if self._trace:
            self._trace.template_errors = list(self._renderer.errors)
        errors = [f"{field}: {message}" for field, message in self._renderer.errors]
        can_wait = bool(self._read_on) and not events and self._has_only_read_on()
        pending = None if self._scope else self._pending
        return Slice(True, state.encode(), events, open_alerts, errors, can_wait, pending, self._pending_changes)

    def _has_only_read_on(self) -> bool:
        before, replace = self._committed, msgspec.structs.replace
        steps = {
            key: replace(step, memory=before.steps[key].memory) if key in self._read_on & before.steps.keys() else step
            for key, step in self._finished.steps.items()
        }
        return replace(self._finished, steps=steps) == before

    async def _perform(self, step: PlannedStep) -> bool:
        """False when the step yields."""
        first_event = len(self._builder.events)
        match step:
            case DetectorStep():
                if not await self._detect(step):
                    return False
                await self._keep_events(step, first_event, step.spec.group_by)
            case QueryStep():
                start = self._end - step.window
                self._caller.usage.reach_back(start)
                self._rows[step.name] = await self._query(step, start)
            case StateStep():
                self._rows[step.name] = await self._store_or_load(step)
            case EmitStep():
                rows = self._rows[step.spec.source]
                self._allow_rendering()
                is_slow = len(rows.json) > MANY_BYTES // 10 or bool(rows.count and _has_templates(step.spec))
                await _without_stalling(is_slow, lambda: self._builder.emit(step, rows))
                if self._trace and self._trace.rehearse and not rows.count:
                    self._builder.rehearse(step, rows.names)
                await self._keep_events(step, first_event, step.spec.key)
        return True

    async def _detect(self, step: DetectorStep) -> bool:
        detector, key = step.detector, step.state_key + self._scope
        if self._downtime.gap or self._downtime.outages:
            detector = detector.with_downtime(self._downtime)
        if isinstance(detector, AlertingRule):
            detector = detector.for_run(self._external_labels, lambda: self._clock() >= self._caller.deadline)
        worked, started = self._worked or 0.0, self._clock()
        if detector.max_catch_up and worked * SECOND >= detector.max_catch_up:
            raise CatchUpError(
                f"there is no verdict yet: buckets are still missing after {format_duration(detector.max_catch_up)} "
                "of work (catch_up.max_duration); the next occurrence goes on from here"
            )
        before = self._committed.steps.get(key) or StepState()

        def next_read() -> tuple[Any, Read]:
            stored = None if before.memory == NO_MEMORY else decode_part(detector.decoder, before.memory)
            memory, read = detector.next_read(stored, self._end)
            detector.resume(memory, before.alerts)
            return memory, read

        memory, read = await _without_stalling(len(before.memory) > MANY_BYTES, next_read)
        if detector.reread is not None:
            read = msgspec.structs.replace(read, span=detector.reread + self._interval())
        self._caller.usage.reach_back(read.start)
        was_pending = detector.pending(memory)
        read, folded, size, key_type = await self._fold(step, detector, memory, read, len(before.memory) > MANY_BYTES)
        is_large = size + len(before.alerts) > MANY_ROWS or len(before.memory) > MANY_BYTES
        self._is_large |= is_large
        after = msgspec.structs.replace(before, memory=NO_MEMORY, scope=self._scope)
        if folded.done:
            if step.sampler:
                await self._sample(step, folded.readings or (), before, read, key_type)
            self._allow_rendering()
            self._builder.key_type = key_type
            is_slow = is_large or self._may_render(step, before, folded)
            await _without_stalling(is_slow, lambda: self._conclude(step, detector, read, after, folded))
            if ((pending := detector.pending(folded.memory)) or was_pending) and not self._scope:
                self._pending += len(pending)
                changes = pending_changes(self._ref, step, folded.readings or (), was_pending, pending, self._end)
                self._pending_changes += await _without_stalling(is_large, lambda: list(changes))
            if folded.only_read_on and not step.inputs:
                self._read_on.add(key)
            # Freed before the memory is encoded, which is when a run takes the most.
            folded.readings = None
        if not detector.is_blank(folded.memory):
            encode = _SORTED.encode if size <= MAX_SORTED_ROWS else msgspec.json.encode
            after.memory = msgspec.Raw(await _without_stalling(is_large, lambda: encode(folded.memory)))
        (self._finished if folded.done else self._committed).steps[key] = after
        self._worked = worked + self._clock() - started
        return folded.done

    async def _fold(
        self, step: DetectorStep, detector: Detector[Any], memory: object, read: Read, is_large: bool
    ) -> tuple[Read, Folded[Any], int, str]:
        """Gives the read that was answered, the result, the number of rows, and the type of their keys."""
        read, groups = await self._groups(step, read)
        earlier_read = detector.earlier_read(read)
        earlier = (await self._groups(step, earlier_read))[1] if earlier_read and groups.keys else Groups([], [[]])
        is_slow = is_large or len(groups.keys) + len(earlier.keys) > MANY_ROWS
        is_slow |= bool(groups.keys) and isinstance(detector, AlertingRule) and detector.renders_labels

        def fold() -> Folded[Any]:
            whole = beside(groups, earlier) if earlier_read else groups
            return detector.fold(memory, read, _as_known(whole, detector.known_keys(memory)), self._end)

        return read, await _without_stalling(is_slow, fold), len(groups.keys), groups.key_type

    async def _groups(self, step: DetectorStep, read: Read) -> tuple[Read, Groups]:
        groups = await self._read(step, read)
        if not groups.keys and step.detector.reads_empty and not read.scan.groups:
            read = msgspec.structs.replace(read, empty=True)
            groups = await self._read(step, read)
        return read, groups

    async def _sample(
        self, step: DetectorStep, readings: Sequence[Reading], before: StepState, read: Read, key_type: str
    ) -> None:
        rehearses = self._trace is not None and self._trace.rehearse
        wanted = readings if rehearses else newsworthy(readings, before.alerts)
        try:
            if wanted or rehearses:
                await add_samples(step, wanted, read, key_type, self._caller, partial(self._read, step))
        except NoemataError as error:
            self._renderer.fail(step, "samples", str(error)[:300])

    def _interval(self) -> Millis:
        """Between occurrences. A day that a change of the clocks has shortened still counts as one."""
        if self._schedule is None or isinstance(self._schedule, Every):
            return self._schedule.interval if self._schedule else DAY
        latest = self._schedule.latest(self._end + self._schedule.delay)
        interval = self._schedule.next_after(latest) - latest
        return DAY if interval == DAY - HOUR else interval

    def _may_render(self, step: DetectorStep, before: StepState, folded: Folded[Any]) -> bool:
        rehearses = self._trace is not None and self._trace.rehearse
        is_notable = any(reading.verdict in ("firing", "appeared", "changed") for reading in folded.readings or ())
        rule = step.detector
        has_templates = rule.renders_annotations if isinstance(rule, AlertingRule) else _has_templates(step.spec)
        return (rehearses or is_notable or bool(before.alerts)) and has_templates

    def _conclude(
        self, step: DetectorStep, detector: Detector[Any], read: Read, state: StepState, folded: Folded[Any]
    ) -> None:
        def in_outage(reading: Reading | None) -> bool:
            return self._downtime.overlaps(detector.looks_back_to(reading, read), self._end)

        if folded.readings is not None:
            self._builder.reconcile(step, state, folded.readings, in_outage)
        if self._trace:
            self._trace.seeded |= folded.readings is None
            self._trace.readings.append((step, folded.readings or []))
            if self._trace.rehearse:
                self._builder.rehearse(step, [*step.spec.group_by, *detector.detail_names], folded.readings or [])

    def _allow_rendering(self) -> None:
        self._renderer.allow(self._caller.deadline - self._clock())

    async def _store_or_load(self, step: StateStep) -> Rows:
        kept, key = self._finished.tables, step.spec.key + self._scope
        if not step.spec.set:
            return await state_steps.load(kept, key, step, partial(self._select, step))
        rows = self._rows[step.spec.set]
        is_large = len(rows.json) > MANY_BYTES
        self._is_large |= is_large
        ordered = any(isinstance(each, QueryStep) and "order" in each.query.text.lower() for each in self._steps)
        await _without_stalling(is_large, lambda: state_steps.store(kept, key, rows, ordered=ordered))
        return rows

    def _release_rows(self) -> None:
        """Keeps only what later steps need. Queries need no JSON."""
        later = self._steps[self._position :]
        whole = {name for step in later if isinstance(step, EmitStep | StateStep) for name in step.inputs}
        self._rows = {
            name: rows if name in whole else msgspec.structs.replace(rows, json=tables.NO_JSON)
            for name, rows in self._rows.items()
            if any(name in step.inputs for step in later)
        }
        if sum(len(rows.json) + len(rows.data) for rows in self._rows.values()) > MAX_HELD_BYTES:
            raise NoemataError(
                f"the rows that wait for later steps take more than the limit of {MAX_HELD_BYTES >> 20} MiB; "
                "select fewer rows or columns"
            )

    async def _read(self, step: PlannedStep, read: Read, caller: Caller | None = None) -> Groups:
        checked_at = read.scan.time_checked_at
        if checked_at is not None and abs(self._end - checked_at) < CHECK_INTERVAL:
            read = msgspec.structs.replace(read, checks_time=False)
        if self._trace and self._trace.statements is not None:
            self._trace.statements.append((step.name, sql_of(read, self._trace.metrics)))
        caller = caller or self._caller

        def send(checks_time: bool) -> Awaitable[Groups]:
            sent = read if checks_time else msgspec.structs.replace(read, checks_time=False)
            return self._queries.read(sent, caller, self._tables(step))

        try:
            groups = await self._past_stray_rows(step, read.scan.view, caller, send)
        except ClickHouseError as error:
            raise too_large(error, MAX_GROUPS_BYTES) from None
        if read.checks_time:
            read.scan.time_checked_at = self._end
        return groups

    async def _query(self, step: QueryStep, start: Millis) -> Rows:
        def send(checks_time: bool) -> Awaitable[Rows]:
            sql = step_sql(step.query, step.view, start, self._end, checks_time=checks_time)
            return self._select(step, sql, self._tables(step))

        return await self._past_stray_rows(step, step.view, self._caller, send)

    async def _past_stray_rows(
        self, step: PlannedStep, view: View | None, caller: Caller, send: Callable[[bool], Awaitable[Result]]
    ) -> Result:
        """One client that writes its time in the wrong unit must not stop every alert on the table."""
        try:
            return await send(True)
        except ClickHouseError as error:
            if not (view and is_about_an_epoch(str(error))):
                raise
            if not await has_only_stray_epochs(view, self._queries, caller, self._end, self._tables(step)):
                raise
        return await send(False)

    async def _select(self, step: PlannedStep, sql: str, inputs: Sequence[ExternalTable]) -> Rows:
        if self._trace and self._trace.statements is not None:
            self._trace.statements.append((step.name, sql))
        try:
            return await self._queries.select(sql, self._caller, inputs)
        except ClickHouseError as error:
            raise too_large(error, MAX_ROWS_BYTES) from None

    def _tables(self, step: PlannedStep) -> list[ExternalTable]:
        return [self._rows[name].as_table(name) for name in step.inputs]

    async def _keep_events(self, step: PlannedStep, first: int, group: Sequence[str]) -> None:
        if any(step.name in later.inputs for later in self._steps):
            events = self._builder.events[first:]
            is_slow = len(events) > MANY_ROWS
            self._rows[step.name] = await _without_stalling(is_slow, lambda: tables.event_rows(events, group))
