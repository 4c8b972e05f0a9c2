"""Sends the queries of the runs that were admitted together. Waiting, for a slot or for ClickHouse, costs no budget."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Self, TypeVar

from noemata.clickhouse.database import ClickHouseError, UnreachableError
from noemata.queries.executor import OutOfTimeError
from noemata.queries.ports import Caller
from noemata.scheduling.context import Context
from noemata.scheduling.queue import TIMED_OUT
from noemata.support.tasks import wait_for_event
from noemata.workspace.workflow import Workflow

Result = TypeVar("Result")


class Turn:
    """Entering it waits for a slot, which its first query then uses."""

    def __init__(self, context: Context, workflow: Workflow, refs: Sequence[str]) -> None:
        """All of `refs` have the source and the team of this workflow."""
        self._context, self._source, self._team = context, workflow.source, workflow.team
        self._entry = self._source_of(refs)
        self._unused = False

    async def __aenter__(self) -> Self:
        await self._context.queue.take(self._entry, self._team)
        self._unused = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._give_back_unused()

    def _give_back_unused(self) -> None:
        if self._unused:
            self._unused = False
            self._context.queue.give_back(self._entry, self._team)

    async def send(self, callers: Sequence[Caller], query: Callable[[], Awaitable[Result]]) -> Result:
        """A query that an outage broke is sent once more, so the outage consumes nothing. More could crash a server."""
        context, clock = self._context, asyncio.get_running_loop().time
        refs, began, waited = [caller.ref for caller in callers], clock(), callers[0].usage.waited_seconds
        try:
            return await self._send(callers, refs, query)
        except (ClickHouseError, OutOfTimeError) as error:
            await context.clickhouse.check()
            if context.clickhouse.failed_at < began and not isinstance(error, UnreachableError):
                raise
            while not context.clickhouse.answering.is_set():
                # A replica that can reach ClickHouse may be waiting for the lease.
                if context.stopping or context.assigned.isdisjoint(refs):
                    raise
                await wait_for_event(context.clickhouse.answering, 1)
        lost = clock() - began - (callers[0].usage.waited_seconds - waited)
        for caller in callers:
            caller.waited(lost)
        return await self._send(callers, refs, query)

    async def _send(self, callers: Sequence[Caller], refs: list[str], query: Callable[[], Awaitable[Result]]) -> Result:
        context, clock, source = self._context, asyncio.get_running_loop().time, self._source_of(refs)
        if self._unused and source == self._entry:
            self._unused = False
        else:
            self._give_back_unused()
            began = clock()
            await context.queue.take(source, self._team, first=True)
            for caller in callers:
                caller.waited(clock() - began)
        try:
            result = await query()
        except OutOfTimeError:
            context.timed_out.update(refs)
            raise
        finally:
            context.queue.give_back(source, self._team)
        context.timed_out.difference_update(refs)
        return result

    def _source_of(self, refs: Sequence[str]) -> str:
        return TIMED_OUT if self._context.timed_out.issuperset(refs) else self._source
