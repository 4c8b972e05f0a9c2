"""The loop: list the definitions, stay a member, and give each workflow that is placed here a steward."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from noemata.coordination.coordinator import RECORD_PREFIX
from noemata.coordination.liveness import RENEW_SECONDS
from noemata.coordination.shards import place
from noemata.scheduling.context import Context
from noemata.scheduling.definitions import Listing
from noemata.scheduling.dependencies import Dependency
from noemata.scheduling.runner import Steward
from noemata.state.refs import ref_of_key, split_scope
from noemata.support.errors import NoemataError
from noemata.support.times import SECOND

# A store that is slow to list must not hold up workflows: past this, the tick goes on with the last listing.
LISTING_SECONDS = 0.5
PING_SECONDS = 2.0
PING_PATIENCE_SECONDS = 5.0
# Under the 30 seconds that most supervisors allow before they kill.
DRAIN_SECONDS = 25.0
STALLED_SECONDS = 60.0


class Scheduler:
    """`ping` raises while ClickHouse cannot be reached. `coordinator_name` labels the coordinator in metrics."""

    def __init__(self, context: Context, ping: Callable[[], Awaitable[object]], coordinator_name: str) -> None:
        self._context = context
        self._ping = ping
        self._clickhouse = Dependency("clickhouse", context.observer)
        self._coordinator = Dependency(coordinator_name, context.observer)
        self._store = Dependency("file_store", context.observer)
        self._stewards: dict[str, Steward] = {}
        self._serving: set[asyncio.Task[None]] = set()
        # Workflows that have a record, which may be all that is left of them.
        self._recorded: set[str] = set()
        self._recorded_for: object = None
        self._assigned_for: object = None
        self._rejoins = 0
        self.joined = False
        self._loop = asyncio.get_running_loop()
        self._ticked_at = self._loop.time()
        self._fault: asyncio.Future[None] = self._loop.create_future()

    def alive(self) -> bool:
        return self._loop.time() - self._ticked_at < STALLED_SECONDS

    async def run(self, stop: asyncio.Event) -> None:
        """Until told to stop, or until the schema is gone. Runs in progress are finished first."""
        loops = [self._spawn(work) for work in (self._tick(), self._stay_member(), self._watch_clickhouse())]
        stopped: asyncio.Future[Any] = asyncio.ensure_future(stop.wait())
        try:
            await asyncio.wait([stopped, self._fault], return_when=asyncio.FIRST_COMPLETED)
            if self._fault.done():
                self._fault.result()
            await self._drain()
        finally:
            self._context.stopping = True
            tasks = [stopped, *loops, *self._serving, *self._context.triggered]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await self._briefly(self._context.members.leave())

    async def _drain(self) -> None:
        self._context.stopping = True
        self._assign()
        await self._briefly(self._renew())
        if running := {*self._serving, *self._context.triggered}:
            await asyncio.wait(running, timeout=DRAIN_SECONDS)

    async def _briefly(self, courtesy: Awaitable[None]) -> None:
        """The others find out by themselves, only later."""
        with suppress(NoemataError, TimeoutError):
            await asyncio.wait_for(courtesy, RENEW_SECONDS)

    async def _tick(self) -> None:
        context, listing = self._context, None
        try:
            while True:
                if listing is None or listing.done():
                    listing = self._spawn(self._list())
                await asyncio.wait([listing], timeout=LISTING_SECONDS)
                self._ticked_at = self._loop.time()
                context.observer.invalid_workflows(context.definitions.listing.invalid)
                context.alarms.ring(context.storage.clock())
                await asyncio.sleep((SECOND - context.storage.clock() % SECOND + 1) / SECOND)
        finally:
            if listing:
                listing.cancel()

    async def _list(self) -> None:
        await self._store.attempt(self._context.definitions.refresh())
        self._assign()

    async def _watch_clickhouse(self) -> None:
        while True:
            await self._clickhouse.attempt(self._ping(), PING_PATIENCE_SECONDS)
            await asyncio.sleep(PING_SECONDS)

    async def _stay_member(self) -> None:
        while True:
            next_round = self._loop.time() + RENEW_SECONDS
            await self._coordinator.attempt(self._catch_up())
            self._assign()
            await asyncio.sleep(next_round - self._loop.time())

    async def _renew(self) -> None:
        context = self._context
        # With a stale listing it would not know of new workflows, so it takes no share while another member can.
        context.reaches_clickhouse = self._clickhouse.up and self._store.up
        await context.members.renew(reaches_clickhouse=context.reaches_clickhouse, leaving=context.stopping)
        self.joined = True

    async def _catch_up(self) -> None:
        context = self._context
        await self._renew()
        self._assign()
        changed = await context.notices.fresh()
        # After a rejoin, others have run our workflows while they took us for dead.
        if changed is None or self._rejoins != context.members.rejoins:
            self._rejoins, self._recorded_for = context.members.rejoins, None
            changed = [*(changed or ()), *self._stewards]
        for ref in changed:
            if steward := self._stewards.get(ref):
                steward.wake(record_changed=True)
        self._note_records(changed)
        view = context.definitions.listing, context.members.takers
        if view != self._recorded_for:
            self._note_records([ref_of_key(key) for key in await context.storage.coordinator.keys(RECORD_PREFIX)])
            self._recorded_for = view

    def _note_records(self, refs: list[str]) -> None:
        if not self._recorded.issuperset(refs):
            self._recorded.update(refs)
            self._assigned_for = None

    def _assign(self) -> None:
        context = self._context
        listing = context.definitions.listing
        view = listing, context.members.takers, context.stopping
        if view == self._assigned_for:
            return
        self._assigned_for = view
        mine = set() if context.stopping else self._share(listing)
        for ref, steward in self._stewards.items():
            steward.assigned = ref in mine
            steward.wake()
        for ref in sorted(mine - self._stewards.keys()):
            self._stewards[ref] = Steward(ref, context)
            task = self._spawn(self._serve(ref))
            self._serving.add(task)
            task.add_done_callback(self._serving.discard)

    def _share(self, listing: Listing) -> set[str]:
        members = self._context.members
        scan_keys = {ref: workflow.scan_key for ref, workflow in listing.workflows.items() if workflow.enabled}
        dormant = {ref: None for ref in {*self._recorded, *self._stewards} - scan_keys.keys() if listing.covers(ref)}
        # Placed apart, so that members who know of different dormant records still agree on the rest.
        placed = place(scan_keys, members.takers) | place(dormant, members.takers)
        return {ref for ref, member in placed.items() if member == members.me or split_scope(ref)[1]}

    async def _serve(self, ref: str) -> None:
        try:
            await self._stewards[ref].serve()
        finally:
            del self._stewards[ref]
            self._recorded.add(ref)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        task.add_done_callback(self._note_fault)
        return task

    def _note_fault(self, task: asyncio.Task[None]) -> None:
        """A loop that died must take the process with it: a scheduler that only looks alive loses alerts."""
        if not task.cancelled() and (error := task.exception()) and not self._fault.done():
            self._fault.set_exception(error)
