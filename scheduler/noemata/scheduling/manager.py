"""The loops of a replica: list the definitions, stay a member, and keep its share of the workflows in groups."""

import asyncio
from collections.abc import Awaitable, Coroutine, Hashable
from contextlib import suppress
from typing import Any

from noemata.coordination.coordinator import RECORD_PREFIX
from noemata.coordination.shards import place
from noemata.delivery import sender
from noemata.scheduling.context import Context
from noemata.scheduling.definitions import Listing
from noemata.scheduling.dependencies import Dependency
from noemata.scheduling.group import Group
from noemata.scheduling.planning import plan_groups
from noemata.scheduling.runner import Runner
from noemata.state.refs import ref_of_key, split_scope
from noemata.support.errors import NoemataError
from noemata.support.tasks import first_of
from noemata.support.times import SECOND
from noemata.workspace.workflow import Workflow

# A store that is slow to list must not hold up workflows: past this, the tick goes on with the last listing.
LISTING_SECONDS = 0.5
PING_SECONDS = 2.0
FEED_SECONDS = 0.5
# With what follows it, under the 30 seconds that most supervisors allow before they kill.
DRAIN_SECONDS = 22.0
STALLED_SECONDS = 60.0


class Manager:
    """`coordinator_name` labels the coordinator in metrics."""

    def __init__(self, context: Context, coordinator_name: str) -> None:
        self._context = context
        self.coordinator = Dependency(coordinator_name, context.observer)
        self.store = Dependency("file_store", context.observer)
        self.runners: dict[str, Runner] = {}
        self._groups: dict[Hashable, tuple[Group, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Workflows that have a record, which may be all that is left of them.
        self._recorded: set[str] = set()
        self._recorded_for: object = None
        self._assigned_for: tuple[object, ...] | None = None
        self._scheduled: dict[str, Workflow] = {}
        self.joined = False
        self._loop = asyncio.get_running_loop()
        self._ticked_at: float | None = None
        self._fault: asyncio.Future[None] = self._loop.create_future()

    def alive(self) -> bool:
        return self._ticked_at is None or self._loop.time() - self._ticked_at < STALLED_SECONDS

    async def run(self, stop: asyncio.Event) -> None:
        """Until told to stop, or until the schema is gone. Runs in progress are finished first."""
        context = self._context
        try:
            self._spawn(self._stay_member())
            await first_of(stop.wait(), asyncio.shield(self._fault), self._work())
            await self._drain()
        finally:
            context.stopping = True
            tasks = [*self._tasks, *context.running]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        # A run that was cut short must not be recorded as a quiet success.
        last_words = (runner.hand_over(final=True) for runner in self._left() if not runner.busy)
        await self._briefly(asyncio.gather(*last_words, return_exceptions=True))
        await self._briefly(context.members.leave())

    async def _work(self) -> None:
        # No window may be judged before earlier outages are known.
        await self._context.clickhouse.check()
        while not await self._context.clickhouse.share_outages():
            await asyncio.sleep(FEED_SECONDS)
        for work in (self._tick(), self._watch_clickhouse(), self._follow_changes()):
            self._spawn(work)
        await self._loop.create_future()

    async def _drain(self) -> None:
        context = self._context
        context.stopping = True
        self._assign()
        await self._briefly(self._renew())
        if context.running:
            await asyncio.wait(context.running, timeout=DRAIN_SECONDS)
        context.delivery.hurry()
        self._wake_all()
        if groups := [task for _, task in self._groups.values()]:
            await asyncio.wait(groups, timeout=sender.FLUSH_SECONDS)

    async def _briefly(self, courtesy: Awaitable[object]) -> None:
        """The others find out by themselves, only later."""
        with suppress(NoemataError, TimeoutError):
            await asyncio.wait_for(courtesy, 1)

    async def _tick(self) -> None:
        context, listing, last = self._context, None, 0
        while True:
            if listing is None or listing.done():
                listing = self._spawn(self._list())
            await asyncio.wait([listing], timeout=LISTING_SECONDS)
            self._ticked_at, now = self._loop.time(), context.storage.clock()
            context.observer.invalid_workflows(context.definitions.listing.invalid)
            # When the clock is set back, runners are waiting for times that they got from the wrong one.
            if now < last:
                self._wake_all()
            context.timers.ring(last := now)
            await asyncio.sleep((SECOND - context.storage.clock() % SECOND + 1) / SECOND)

    async def _list(self) -> None:
        await self.store.attempt(self._context.definitions.refresh())
        self._assign()

    async def _watch_clickhouse(self) -> None:
        clickhouse = self._context.clickhouse
        while True:
            await asyncio.sleep(PING_SECONDS)
            was_down = not clickhouse.answering.is_set()
            if await clickhouse.check() and was_down:
                self._wake_all()
            await clickhouse.share_outages()

    async def _stay_member(self) -> None:
        while True:
            next_round = self._loop.time() + self._context.members.heartbeat_seconds
            await self.coordinator.attempt(self._renew())
            self._assign()
            await asyncio.sleep(next_round - self._loop.time())

    async def _renew(self) -> None:
        context, rejoins = self._context, self._context.members.rejoins
        # With a stale listing it would not know of new workflows, so it takes no share while another member can.
        can_work = context.clickhouse.up and self.store.up
        context.steady = context.clickhouse.steady and self.store.steady
        await context.members.renew(reaches_clickhouse=can_work, steady=context.steady, leaving=context.stopping)
        self.joined = True
        if context.members.rejoins != rejoins:
            self._recorded_for = None
            for runner in self._left():
                runner.distrust()

    async def _follow_changes(self) -> None:
        while True:
            # The heartbeat reports on the coordinator, and finds a schema that is gone.
            with suppress(NoemataError):
                await self._catch_up()
            self._assign()
            await asyncio.sleep(FEED_SECONDS)

    async def _catch_up(self) -> None:
        context = self._context
        changed = await context.changes.fresh()
        if changed is None:
            self._recorded_for, changed = None, list(self.runners)
        for ref in self.runners.keys() & changed:
            self.runners[ref].wake(record_changed=True, hurry=True)
        self._note_records(self._recorded.union(changed) if changed else self._recorded)
        view = context.definitions.listing, context.members.takers
        if view != self._recorded_for:
            self._note_records(set(map(ref_of_key, await context.storage.coordinator.keys(RECORD_PREFIX))))
            self._recorded_for = view

    def _note_records(self, refs: set[str]) -> None:
        if refs is not self._recorded and refs - self._recorded - self._context.definitions.listing.workflows.keys():
            self._assigned_for = None
        self._recorded = refs

    def _assign(self) -> None:
        context, listing = self._context, self._context.definitions.listing
        view = listing, context.members.takers, context.stopping
        if view == self._assigned_for:
            return
        # After a publish, waking every runner would stall a large replica for seconds.
        settled = self._scheduled if self._assigned_for and view[1:] == self._assigned_for[1:] else {}
        self._assigned_for = view
        self.runners = {runner.ref: runner for runner in self._left()}
        context.assigned = set() if context.stopping else self._share(listing)
        context.timed_out &= context.assigned
        self.runners |= {ref: Runner(ref, context) for ref in sorted(context.assigned - self.runners.keys())}
        mine = {ref: workflow for ref in context.assigned if (workflow := listing.runnable(ref))}
        context.queue.several_sources = len({workflow.source for workflow in mine.values()}) > 1
        context.queue.several_teams = len({workflow.team for workflow in mine.values()}) > 1
        self._scheduled = scheduled = {ref: workflow for ref, workflow in mine.items() if workflow.schedule}
        plans, old = plan_groups(self.runners, mine, share=context.config.shared_scans), self._groups
        self._groups = {key: old.pop(key) for key in plans if key in old and not old[key][1].done()}
        for group, _ in old.values():
            group.runners = []
            group.wake.set()
        for key, plan in plans.items():
            if key not in self._groups:
                group = Group(context, self._spawn)
                self._groups[key] = group, self._spawn(group.serve())
            group = self._groups[key][0]
            group.runners, notify = [self.runners[ref] for ref in plan.refs], group.wake.set
            for runner in group.runners:
                ref, runner.offset = runner.ref, plan.offset
                if runner.notify == notify and ref in settled and settled[ref] is scheduled.get(ref):
                    continue
                runner.notify = notify
                # No run of its own will show that a replica which has since died committed for it.
                runner.wake(record_changed=ref in context.assigned and ref not in scheduled)

    def _share(self, listing: Listing) -> set[str]:
        members = self._context.members
        scan_keys = {ref: workflow.scan_key for ref, workflow in listing.workflows.items() if workflow.enabled}
        recorded = self._recorded.union(ref for ref, runner in self.runners.items() if runner.has_record or runner.busy)
        known = {ref for ref in recorded if listing.covers(ref)} | listing.invalid.keys()
        # Placed apart, so that members who know of different dormant records still agree on the rest.
        placed = place(scan_keys, members.takers) | place(dict.fromkeys(known - scan_keys.keys()), members.takers)
        return {ref for ref, member in placed.items() if member == members.me or split_scope(ref)[1]}

    def _left(self) -> list[Runner]:
        return [runner for runner in self.runners.values() if not runner.gone]

    def _wake_all(self) -> None:
        for runner in self.runners.values():
            runner.wake()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._note_end)
        return task

    def _note_end(self, task: asyncio.Task[None]) -> None:
        """A loop that died must take the process with it: a scheduler that only looks alive loses alerts."""
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._fault.done():
            self._fault.set_exception(error)
