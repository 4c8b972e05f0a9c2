"""Workflows with one schedule that may share a scan. The way of an occurrence reads from top to bottom here."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from noemata.queries.sharing import SharedScans
from noemata.scheduling.context import Context
from noemata.scheduling.run import Run
from noemata.scheduling.runner import Runner
from noemata.scheduling.turn import Turn
from noemata.state.lease import Lease

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]

# How long a group waits for a member that is slow to load its state.
STRAGGLER_SECONDS = 1.0


class Group:
    def __init__(self, context: Context, spawn: Spawn) -> None:
        self._context, self._spawn = context, spawn
        self.runners: list[Runner] = []
        self.wake = asyncio.Event()
        self._queued: set[Runner] = set()

    async def serve(self) -> None:
        """Until it has no runner left. A run that is slow holds up neither this loop nor the other members."""
        context = self._context
        while runners := [runner for runner in self.runners if not runner.gone]:
            self.wake.clear()
            now = context.storage.clock()
            ready = _claimed([each for each in runners if each.look_at <= now and not (each.busy or each.planned)])
            if preparing := [self._spawn(_prepare(each)) for each in ready]:
                await asyncio.wait(preparing, timeout=STRAGGLER_SECONDS)
            planned = {each: each.planned for each in self.runners if each.planned and not each.busy}
            for runner in [each for each in planned if each.ref in context.timed_out or each in self._queued]:
                # Such a run may wait long for a slot, so it waits by itself.
                if (run := planned.pop(runner)) and runner not in self._queued:
                    self._queued.add(runner)
                    self._spawn(self._evaluate({runner: run}, partial(self._queued.remove, runner)))
            if planned:
                has_slot = asyncio.Event()
                self._spawn(self._evaluate(planned, has_slot.set))
                await has_slot.wait()
            elif not ready:
                await context.timers.sleep(self.wake, max(now + 1, min(runner.look_at for runner in runners)))

    async def _evaluate(self, planned: dict[Runner, Run], on_slot: Callable[[], None]) -> None:
        context, first = self._context, next(iter(planned.values())).workflow
        async with Turn(context, first, [runner.ref for runner in planned]) as turn:
            on_slot()
            if task := asyncio.current_task():
                context.running.add(task)
                task.add_done_callback(context.running.discard)
            # Since they were planned, they may have moved to another group, or ClickHouse may have gone down.
            runners = [runner for runner, run in planned.items() if runner.planned is run]
            for runner in runners:
                runner.planned = None
            runners = _claimed(runners if context.clickhouse.answering.is_set() else [])
            with context.members.admission() as admission:
                leases = await asyncio.gather(*(runner.admit(planned[runner], admission) for runner in runners))
                admitted = sum(lease is not None for lease in leases)
                scans = SharedScans(context.queries, turn.send, context.kept_out, admitted)
                try:
                    runs = (
                        _execute(each, planned[each], lease, scans) for each, lease in zip(runners, leases, strict=True)
                    )
                    await asyncio.gather(*runs)
                finally:
                    scans.close()
        for notify in {runner.notify for runner in planned}:
            notify()


async def _prepare(runner: Runner) -> None:
    await runner.prepare()
    runner.busy = False
    runner.notify()


async def _execute(runner: Runner, run: Run, lease: Lease | None, scans: SharedScans) -> None:
    if lease:
        await runner.execute(run, lease, scans)
    runner.busy = False


def _claimed(runners: list[Runner]) -> list[Runner]:
    for runner in runners:
        runner.busy = True
    return runners
