"""What people do to a deployment: look at workflows and their state, reset it, and run one now.

Everything is read from storage, past the scheduler's cache, so every replica gives the same answer.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from noemata.alerts.events import Event
from noemata.coordination.change_feed import Notices
from noemata.coordination.coordinator import CoordinationError
from noemata.evaluation.state import open_alerts
from noemata.publishing.revisions import Revisions
from noemata.scheduling.context import Context
from noemata.scheduling.definitions import Definitions, Listing
from noemata.scheduling.run import RunResult
from noemata.scheduling.trigger import run_now
from noemata.state.refs import record_key, split_ref
from noemata.state.store import NO_RECORD, Chain, Record, Storage, decode_record
from noemata.support.errors import NoemataError
from noemata.support.jsonfile import did_you_mean
from noemata.support.times import MINUTE, Millis, now
from noemata.workspace.workflow import Workflow

Health = Literal["ok", "waiting", "overdue", "failing", "invalid", "disabled"]
# Longer than a handover, and than the lag of a busy scheduler.
OVERDUE_AFTER = 2 * MINUTE
_RESET_ATTEMPTS = 20


class UnknownWorkflowError(NoemataError):
    pass


class NotRunnableError(NoemataError):
    """The workflow is invalid or disabled, or this server does not schedule."""


@dataclass(frozen=True)
class WorkflowStatus:
    # For a file that cannot be read at all, its path.
    ref: str
    # None when it is invalid, and then `problem` says why.
    workflow: Workflow | None
    problem: str | None
    record: Record

    @property
    def next_occurrence(self) -> Millis | None:
        schedule = self.workflow.schedule if self.workflow and self.workflow.enabled else None
        return schedule.next_after(self.record.cursor) if schedule and self.record.cursor is not None else None

    @property
    def health(self) -> Health:
        """`waiting` is for a first success. Firing is no ill health."""
        if self.workflow is None:
            return "invalid"
        if not self.workflow.enabled:
            return "disabled"
        if self.record.error:
            return "failing"
        # A record cannot say that its scheduler has stopped, but its next occurrence can.
        if (due := self.next_occurrence) is not None and due < now() - OVERDUE_AFTER:
            return "overdue"
        return "waiting" if self.record.last_success is None else "ok"


class Operations:
    """`scheduling` is set while this process schedules, which is what a trigger needs."""

    def __init__(
        self,
        revisions: Revisions,
        definitions: Definitions,
        storage: Storage,
        all_records: Callable[[], Awaitable[Mapping[str, bytes]]] | None = None,
    ) -> None:
        self._all_records = all_records
        self.revisions = revisions
        self.scheduling: Context | None = None
        self._definitions = definitions
        self._storage = storage

    async def listing(self) -> Listing:
        return await self._definitions.refresh()

    async def statuses(self) -> list[WorkflowStatus]:
        listing = await self.listing()
        refs = sorted({*listing.workflows, *listing.invalid})
        if self._all_records:
            by_key = await self._all_records()
            values = [by_key.get(record_key(ref)) for ref in refs]
        else:
            values = await asyncio.gather(*map(self._value, refs))
        return [_status(listing, ref, value) for ref, value in zip(refs, values, strict=True)]

    async def status(self, ref: str) -> WorkflowStatus:
        listing = await self.listing()
        if ref not in listing.workflows and ref not in listing.invalid:
            raise UnknownWorkflowError(f"there is no workflow {ref}{did_you_mean(ref, listing.workflows)}")
        return _status(listing, ref, await self._value(ref))

    async def state(self, status: WorkflowStatus) -> bytes | None:
        """The committed state. None when it is empty, expired or reset."""
        return None if status.record.reset else await Chain(status.ref, self._storage).state(status.record)

    async def open_alerts(self, status: WorkflowStatus) -> list[Event]:
        state = await self.state(status) if status.record.firing else None
        return open_alerts(state) if state else []

    async def reset(self, ref: str) -> None:
        """Drop the state and keep the cursor. A run in progress loses its lease, and so cannot publish."""
        status = await self.status(ref)
        chain = Chain(status.ref, self._storage)
        for _ in range(_RESET_ATTEMPTS):
            record = await chain.record()
            if record is NO_RECORD:
                return None
            # Only the owner delivers, so open alerts are left for it to resolve.
            dropped = replace(record, reset=True) if record.firing else chain.emptied(record)
            if await chain.replace(record, replace(dropped, owner=None, token=None)):
                return await self._tell_owner(ref)
        raise CoordinationError(f"could not change the record of {ref}; try again")

    async def trigger(self, ref: str, params: Mapping[str, str] | None = None) -> RunResult:
        """Run the workflow now. Raises BusyError if its lease stays taken; a run that fails is a result."""
        status = await self.status(ref)
        context = self.scheduling
        listing = await context.definitions.refresh() if context else None
        if context is None or listing is None or context.stopping:
            raise NotRunnableError("this server does not schedule workflows, so it cannot run one")
        workflow = listing.runnable(ref)
        if workflow is None:
            raise NotRunnableError(status.problem or f"{ref} is disabled")
        # Wrong params are the caller's fault, and must not count as a failed run.
        workflow.plan_for(params)

        async def run_and_tell() -> RunResult:
            result = await run_now(context, workflow, listing.revision_of(workflow), params)
            await self._tell_owner(ref)
            return result

        running = asyncio.create_task(run_and_tell())
        context.triggered.add(running)
        running.add_done_callback(context.triggered.discard)
        # A run must reach its end even if the request that asked for it goes away.
        return await asyncio.shield(running)

    async def _tell_owner(self, ref: str) -> None:
        with suppress(CoordinationError):
            await Notices(self._storage.coordinator).post(ref)

    async def _value(self, ref: str) -> bytes | None:
        entry = await self._storage.coordinator.get(record_key(ref)) if split_ref(ref)[1] else None
        return entry.value if entry else None


def _status(listing: Listing, ref: str, value: bytes | None) -> WorkflowStatus:
    """One unreadable record must not hide the other workflows."""
    try:
        record = decode_record(record_key(ref), value)
    except NoemataError as error:
        record = replace(NO_RECORD, error=str(error))
    return WorkflowStatus(ref, listing.workflows.get(ref), listing.invalid.get(ref), record)
