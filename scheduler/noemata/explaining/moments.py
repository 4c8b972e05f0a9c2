"""Finds the window that a time falls in, the run that judged it, and the definition that the run had."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from noemata.explaining.past import RECORDING
from noemata.publishing.formats import teams_in
from noemata.publishing.revisions import Revisions
from noemata.scheduling.definitions import Listing
from noemata.state.refs import split_scope
from noemata.support import times
from noemata.support.errors import NoemataError
from noemata.support.times import Millis
from noemata.telemetry.history import Run
from noemata.workspace.teams import Teams, catalog_of
from noemata.workspace.workflow import Workflow

# Half of them come after the time that is asked about, and a run may have many slices.
RUNS_TO_READ = 960
KEPT_DEFINITIONS = 256


@dataclass(frozen=True, slots=True)
class Moment:
    workflow: Workflow
    # None for a local workflow, which is read from the draft as it is now.
    revision: str | None
    params: Mapping[str, str]
    window_end: Millis
    # None when no run is recorded for the window.
    run: Run | None
    # The runs before it that succeeded, oldest first.
    earlier: Sequence[Run]
    # The refs under which it may have run before.
    renamed_from: Sequence[str]


class PastDefinitions:
    """A revision never changes, and reading a large one takes seconds."""

    def __init__(self, revisions: Revisions) -> None:
        self._revisions = revisions
        self._kept: dict[tuple[str, str], Workflow | None] = {}
        self._turn = asyncio.Lock()

    async def of(self, ref: str, revision: str | None, listing: Listing) -> Workflow:
        workflow = listing.workflows.get(ref)
        if revision is not None and not (workflow and listing.revision_of(workflow) == revision):
            workflow = await self._read(ref, revision, listing.teams)
        if workflow is None:
            where = f"revision {revision}" if revision else "what is deployed now"
            raise NoemataError(f"cannot re-evaluate {ref}: it is missing or invalid in {where}")
        return workflow

    async def _read(self, ref: str, revision: str, teams: Teams) -> Workflow | None:
        async with self._turn:
            if (ref, revision) not in self._kept:
                past = await self._revisions.get(revision)
                files = await self._revisions.files(past)
                found = (await asyncio.to_thread(catalog_of, files, teams_in(past.notes, teams))).workflows.get(
                    split_scope(ref)[0]
                )
                if len(self._kept) >= KEPT_DEFINITIONS:
                    del self._kept[next(iter(self._kept))]
                self._kept[ref, revision] = found and replace(found, ref=ref)
            return self._kept[ref, revision]


async def moment_at(
    time: Millis,
    ref: str,
    runs: Sequence[Run],
    params: Mapping[str, str],
    definitions: PastDefinitions,
    listing: Listing,
) -> Moment:
    """The last window that ended at or before the time. `runs` are those recorded around it."""
    runs = sorted(runs, key=lambda run: (run.window_end, run.started_at, run.outcome != "yielded"))
    if not params and all(run.params for run in runs):
        params = next((run.params for run in reversed(runs) if run.window_end <= time), {})
    runs = [run for run in runs if run.params in ({}, params)]
    earlier = [run for run in runs if run.window_end <= time]
    run = earlier[-1] if earlier else None
    known = run or next(iter(runs), None)
    revision = known.revision if known else None
    if known is None and (current := listing.workflows.get(ref)):
        revision = listing.revision_of(current)
    workflow = await definitions.of(ref, revision, listing)
    end = run.window_end if run else time
    if schedule := workflow.schedule:
        recorded_until = times.now() - RECORDING * (bool(run) and run is runs[-1])
        due = schedule.latest(min(time + schedule.delay, recorded_until)) - schedule.delay
        if run is None or due > end:
            run, end = None, due
    succeeded = [each for each in earlier if each.outcome == "succeeded" and each is not run]
    return Moment(workflow, revision, params, end, run, succeeded, listing.renamed_from.get(ref, ()))
