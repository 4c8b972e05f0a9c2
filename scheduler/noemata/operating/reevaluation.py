"""Works out again what a past run saw. Runs store no values, so this asks ClickHouse for the same windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from noemata.clickhouse.database import UnreachableError
from noemata.evaluation.backtest import Occurrence, budget_of, evaluate
from noemata.publishing.revisions import Revisions
from noemata.queries.runner import QueryRunner
from noemata.scheduling.definitions import Listing
from noemata.state.refs import split_scope
from noemata.support import times
from noemata.support.errors import NoemataError
from noemata.support.times import Millis
from noemata.telemetry.history import Run
from noemata.workspace.catalog import build_catalog
from noemata.workspace.workflow import Workflow

# Each is a query, against a server that may be having an incident.
MAX_REPLAYED = 120
# Half of them come after the time that is asked about, and a run may have many slices.
RUNS_TO_READ = 8 * MAX_REPLAYED
# A run that began less than this ago may not have been recorded yet.
RECORDING = times.MINUTE


@dataclass(frozen=True, slots=True)
class Reevaluation:
    workflow: Workflow
    # None for a local workflow, which is read from the draft as it is now.
    revision: str | None
    # None when no run is recorded for the window.
    run: Run | None
    result: Occurrence
    # How many earlier runs were replayed to rebuild the state.
    replayed: int
    # False when the state may have come from runs before those.
    complete: bool

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the verdicts, or before looking for one that is not there."""
        run, result, notes = self.run, self.result, []
        if run is None:
            notes.append("No run is recorded for this window: it was skipped, no scheduler ran, or its record is gone.")
        elif run.outcome == "failed":
            notes.append(f"The run itself failed, and so emitted nothing and kept its state: {run.error}")
        elif run.outcome == "yielded":
            notes.append("The run itself was still reading its first batches, and came to no verdict.")
        if not self.complete:
            notes.append("The state goes back further than was replayed, so a verdict that depends on it may differ.")
        if result.error:
            return notes
        firing, events = sum(seen.verdict == "firing" for seen in result.observations), len(result.events)
        if run and run.outcome == "succeeded" and (run.firing, run.events) != (firing, events):
            notes.append(
                f"This differs from the run (firing: {run.firing} then, {firing} now; events: {run.events} then, "
                f"{events} now). Rows came late (raise schedule.delay) or changed, or the state was reset."
            )
        if result.trace.seeded:
            notes.append("With no earlier run, this one only seeds what the workflow remembers.")
        elif result.trace.readings and not result.observations:
            notes.append("No group has a row in this window.")
        return notes


class Reevaluator:
    def __init__(self, ref: str, listing: Listing, revisions: Revisions, runner: QueryRunner) -> None:
        self._ref, self._listing, self._revisions, self._runner = ref, listing, revisions, runner
        self._workflows: dict[str | None, Workflow] = {}

    async def at(self, time: Millis, runs: Sequence[Run], params: Mapping[str, str]) -> Reevaluation:
        """The last window that ended at or before the time. `runs` are those recorded around it."""
        earlier = sorted((run for run in runs if run.window_end <= time), key=_order)
        run = earlier[-1] if earlier else None
        known = run or min(runs, key=_order, default=None)
        revision = known.revision if known else None
        if known is None and (current := self._listing.workflows.get(self._ref)):
            revision = self._listing.revision_of(current)
        workflow = await self._workflow(revision)
        end = run.window_end if run else time
        if schedule := workflow.schedule:
            due = schedule.latest(min(time + schedule.delay, times.now() - RECORDING * bool(run))) - schedule.delay
            if run is None or due > end:
                run, end = None, due
        succeeded = [each for each in earlier if each.outcome == "succeeded" and each is not run]
        lead_in, complete = _lead_in(succeeded, workflow.plan.longest_hold)
        state, version, replayed = None, workflow.version, 0
        for each in lead_in:
            then = await self._workflow(each.revision)
            result = await self._evaluate(then, each.window_end, state if then.version == version else None, params)
            # The rest would fail too, and each might take its whole timeout.
            if result.error:
                break
            state, version, replayed = result.state, then.version, replayed + 1
        result = await self._evaluate(workflow, end, state if workflow.version == version else None, params)
        return Reevaluation(workflow, revision, run, result, replayed, complete and replayed == len(lead_in))

    async def _evaluate(
        self, workflow: Workflow, end: Millis, state: bytes | None, params: Mapping[str, str]
    ) -> Occurrence:
        timeout = budget_of(workflow, self._runner)
        result = await evaluate(workflow, self._runner, time_end=end, timeout=timeout, state=state, params=params)
        if isinstance(result.error, UnreachableError):
            raise result.error
        return result

    async def _workflow(self, revision: str | None) -> Workflow:
        if revision not in self._workflows:
            if revision is None:
                workflow = self._listing.workflows.get(self._ref)
            else:
                catalog = build_catalog(await self._revisions.files(await self._revisions.get(revision)))
                workflow = catalog.workflows.get(split_scope(self._ref)[0])
            if workflow is None:
                where = f"revision {revision}" if revision else "what is deployed now"
                raise NoemataError(f"cannot re-evaluate {self._ref}: it is missing or invalid in {where}")
            self._workflows[revision] = replace(workflow, ref=self._ref)
        return self._workflows[revision]


def _order(run: Run) -> tuple[Millis, Millis, bool]:
    return run.window_end, run.started_at, run.outcome != "yielded"


def _lead_in(succeeded: Sequence[Run], hold: Millis) -> tuple[Sequence[Run], bool]:
    """The runs that the state came from: those since nothing was firing, and `for` more, to find what was pending."""
    quiet = next((run for run in reversed(succeeded) if not run.firing), None)
    needed = [run for run in succeeded if quiet is None or run.window_end >= quiet.window_end - hold]
    return needed[-MAX_REPLAYED:], len(needed) <= MAX_REPLAYED
