"""Shows what a workflow asks and finds. A replay shares its process with the scheduler, so it is kept small."""

import asyncio
import math
from dataclasses import replace

from noemata.evaluation.backtest import backtest
from noemata.evaluation.explain import workflow_sql
from noemata.evaluation.timeline import Timeline
from noemata.queries.runner import QueryRunner
from noemata.server import documents
from noemata.server.refusals import RequestError
from noemata.support import times
from noemata.support.errors import NoemataError
from noemata.support.times import Millis
from noemata.workspace.schedule import Cron, Every, Schedule
from noemata.workspace.workflow import Workflow

DEFAULT_OCCURRENCES = 60
# Past this, windows are sampled.
MAX_OCCURRENCES = 361
MAX_READINGS = 300_000
MAX_SERIES = 100
REPLAY_SECONDS = 15
AT_ONCE = 2
_ON_REQUEST = Every(interval=times.MINUTE, delay=0)
_INSTEAD = "Choose a shorter range, or use `noemata backtest`."


def schedule_in_words(schedule: Schedule | None) -> str | None:
    if isinstance(schedule, Cron):
        return f"cron {schedule.expression} ({schedule.timezone})"
    return f"every {times.format_duration(schedule.interval)}" if isinstance(schedule, Every) else None


def sql_of(workflow: Workflow) -> list[str]:
    """Each step's first query, as a run from empty state would send it now."""
    return [sql for _, sql in workflow_sql(workflow, _latest_end(workflow.schedule or _ON_REQUEST))]


def _latest_end(schedule: Schedule, until: Millis | None = None) -> Millis:
    """The end of the last window that was due."""
    now = times.now()
    return schedule.latest(now if until is None else min(now, until + schedule.delay)) - schedule.delay


class Replays:
    def __init__(self, runner: QueryRunner) -> None:
        self._runner = runner
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def of(self, workflow: Workflow, start: Millis | None, end: Millis | None) -> documents.Replay:
        if None in workflow.params.values():
            raise RequestError(409, "A workflow that needs params cannot be replayed here.")
        schedule = workflow.schedule or _ON_REQUEST
        end = _latest_end(schedule, end)
        if start is None:
            # From empty state, a breach fires only after its `for`.
            start = end - workflow.plan.longest_hold + schedule.delay + 1
            for _ in range(DEFAULT_OCCURRENCES + 1):
                start = schedule.latest(start - 1)
            start -= schedule.delay
        if start > end:
            raise RequestError(400, f"No window ends in this range. The last one ends at {times.format_time(end)}.")
        sampled = None
        if schedule.count(start + schedule.delay - 1, end + schedule.delay) > MAX_OCCURRENCES:
            unit = schedule.interval if isinstance(schedule, Every) else times.MINUTE
            sampled = math.ceil((end - start) / (MAX_OCCURRENCES - 1) / unit) * unit
            # The delay shifts the samples so that the last window is among them.
            schedule = Every(interval=sampled, delay=-end % sampled)
        try:
            async with asyncio.timeout(REPLAY_SECONDS), self._turns:
                timeline, error = await self._gather(replace(workflow, schedule=schedule), start, end)
        except TimeoutError:
            raise RequestError(503, f"The replay took over {REPLAY_SECONDS} s. {_INSTEAD}") from None
        return documents.Replay(
            start=start,
            end=end,
            sampled_every=times.format_duration(sampled) if sampled else None,
            error=str(error) if error else None,
            bounds=[documents.Bound.model_validate(bound) for bound in timeline.bounds],
            series=[documents.Series.model_validate(each) for each in timeline.series[:MAX_SERIES]],
            instances=[documents.Instance.model_validate(each) for each in timeline.latest[:MAX_SERIES]],
        )

    async def _gather(self, workflow: Workflow, start: Millis, end: Millis) -> tuple[Timeline, NoemataError | None]:
        timeline, error, readings = Timeline(), None, 0
        async for occurrence in backtest(workflow, self._runner, first=start, last=end):
            readings += len(occurrence.events) + sum(len(found) for _, found in occurrence.trace.readings)
            if readings > MAX_READINGS:
                raise RequestError(422, f"That is over {MAX_READINGS:,} values. {_INSTEAD}")
            timeline.add(occurrence)
            error = occurrence.error or error
            # Prefetched windows never wait, and scheduled runs need their turn.
            await asyncio.sleep(0)
        return timeline, error
