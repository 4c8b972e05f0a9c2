"""Runs a workflow on request. It obeys the lease like any run, and leaves the cursor alone."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from noemata.coordination.coordinator import CoordinationError
from noemata.queries.sharing import SharedScans
from noemata.scheduling.context import Context
from noemata.scheduling.renames import Next, may_run
from noemata.scheduling.run import Occurrence, Run, RunResult
from noemata.scheduling.run_keys import RunKeys
from noemata.scheduling.runner import due_occurrences
from noemata.scheduling.turn import Turn
from noemata.state.lease import Lease
from noemata.state.store import StateStore
from noemata.support.errors import NoemataError
from noemata.workspace.workflow import Workflow

WAIT_SECONDS = 10.0
_POLL_SECONDS = 0.1


class BusyError(NoemataError):
    pass


@dataclass(frozen=True, slots=True)
class Request:
    params: Mapping[str, str] | None
    user: str | None
    key: str | None


async def run_now(context: Context, workflow: Workflow, revision: str | None, request: Request) -> RunResult | None:
    """None when another request has the key."""
    result = await _run(context, workflow, revision, request)
    if result and request.key:
        await RunKeys(context.storage).finish(request.key, result)
    return result


async def _run(context: Context, workflow: Workflow, revision: str | None, request: Request) -> RunResult | None:
    storage, monotonic, ref = context.storage, asyncio.get_running_loop().time, workflow.ref
    store, deadline, hurried = StateStore(ref, storage), monotonic() + WAIT_SECONDS, False
    while monotonic() < deadline and not context.stopping:
        async with Turn(context, workflow, [ref]) as turn:
            store.forget()
            record, now = await store.record(), storage.clock()
            free = await context.leases.free(record)
            if request.key and await RunKeys(storage).is_claimed(request.key):
                return None
            # Occurrences that are owed go first, or they would fold older windows into newer state.
            owed = workflow.schedule and due_occurrences(workflow.schedule, record.cursor, now, storage.retention)[0]
            if free and not owed and await may_run(context, ref, free) is Next.GO_ON:
                run = Run(context, store, workflow, record, free)
                await run.load()
                occurrence = Occurrence(workflow, revision, now, "manual", request.params, request.user)
                if lease := await run.admit(occurrence, None):
                    if request.key and not await _claim(context, request.key, lease):
                        return None
                    # The owner then watches the record until the run ends, and sends its events even if we die.
                    await _tell_owner(context, ref)
                    return await run.execute(lease, SharedScans(context.queries, turn.send, context.kept_out, 1))
        if owed and not hurried:
            hurried = True
            await _tell_owner(context, ref)
        await asyncio.sleep(_POLL_SECONDS)
    raise BusyError(f"{ref} is running or catching up; try again shortly")


async def _claim(context: Context, key: str, lease: Lease) -> bool:
    """Gives the lease up unless the key is ours."""
    try:
        if await RunKeys(context.storage).claim(key, lease):
            return True
    except NoemataError:
        await _give_up(context, lease)
        raise
    await _give_up(context, lease)
    return False


async def _give_up(context: Context, lease: Lease) -> None:
    with suppress(NoemataError):
        await lease.write(lease.record.released())
    context.leases.end(lease)


async def _tell_owner(context: Context, ref: str) -> None:
    while True:
        # A disk that refuses this refuses the commit too.
        with suppress(NoemataError):
            try:
                await context.changes.post(ref)
            except CoordinationError:
                await asyncio.sleep(_POLL_SECONDS)
                continue
        return
