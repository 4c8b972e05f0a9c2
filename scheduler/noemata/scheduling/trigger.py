"""Runs a workflow on request. It obeys the lease like any run, and leaves the cursor alone."""

import asyncio
from collections.abc import Mapping

from noemata.scheduling.context import Context
from noemata.scheduling.open_alerts import OpenAlerts
from noemata.scheduling.run import Occurrence, Run, RunResult
from noemata.scheduling.runner import due_occurrences
from noemata.state.store import Chain
from noemata.support.errors import NoemataError
from noemata.workspace.workflow import Workflow

WAIT_SECONDS = 10.0
_POLL_SECONDS = 0.1


class BusyError(NoemataError):
    pass


async def run_now(
    context: Context, workflow: Workflow, revision: str | None, params: Mapping[str, str] | None
) -> RunResult:
    storage, monotonic = context.storage, asyncio.get_running_loop().time
    chain, deadline = Chain(workflow.ref, storage), monotonic() + WAIT_SECONDS
    alerts = OpenAlerts(workflow.ref, context.outbox, resends=False)
    while monotonic() < deadline and not context.stopping:
        with context.admission.queue(None, None) as turn:
            await turn.wait()
            chain.forget()
            record, now = await chain.record(), storage.clock()
            # Occurrences that are owed go first, or they would fold older windows into newer state.
            owed = workflow.schedule and due_occurrences(workflow.schedule, record.cursor, now, storage.retention)[0]
            if not (owed or await context.leases.is_held(record)):
                run = Run(context, Occurrence(workflow, revision, now, "manual", params), alerts)
                if lease := await context.leases.take(chain, record, record.cursor):
                    return await run.execute(lease, turn)
        await asyncio.sleep(_POLL_SECONDS)
    raise BusyError(f"{workflow.ref} is running or catching up; try again shortly")
