"""What people do to a deployment: look at workflows and their state, reset it, and run one now.

Records and state are read from storage, past the scheduler's cache, so every replica gives the same answer.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from noemata.alerts.events import Event
from noemata.coordination.change_feed import ChangeFeed
from noemata.coordination.coordinator import RECORD_PREFIX, CoordinationError
from noemata.coordination.local import LocalCoordinator
from noemata.coordination.members import ROSTER_KEY, decode_roster
from noemata.evaluation.state import open_alerts
from noemata.publishing.revisions import Revisions
from noemata.scheduling.context import Context
from noemata.scheduling.definitions import Definitions, Listing
from noemata.scheduling.run import RunResult
from noemata.scheduling.run_keys import NoResultError, RunKeys
from noemata.scheduling.runner import OVERDUE_AFTER
from noemata.scheduling.trigger import BusyError, Request, run_now
from noemata.state.commit import CANNOT_COMMIT
from noemata.state.lease import after_quiet_run
from noemata.state.payloads import LARGE_BYTES, PayloadMissingError
from noemata.state.record import NO_RECORD, Record, decode_record, salvage_record
from noemata.state.refs import record_key, ref_of_key, split_ref
from noemata.state.store import StateStore, Storage
from noemata.support.errors import NoemataError
from noemata.support.jsonfile import did_you_mean
from noemata.support.times import Millis, now
from noemata.workspace.workflow import Workflow

Health = Literal["ok", "waiting", "overdue", "failing", "invalid", "disabled"]
_RESET_ATTEMPTS = 20
RESULT_WAIT_SECONDS = 300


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
    # `record` then has only what could be read of it.
    is_corrupt: bool = False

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
        """A scheduler has parsed the revision already, which takes seconds for thousands of workflows."""
        return await (self.scheduling.definitions if self.scheduling else self._definitions).refresh()

    async def statuses(self) -> list[WorkflowStatus]:
        listing = await self.listing()
        hidden = await self._in_unreadable_files(listing)
        refs = sorted({*listing.workflows, *listing.invalid, *hidden})
        if self._all_records:
            by_key = await self._all_records()
            values = [by_key.get(record_key(ref)) for ref in refs]
        else:
            values = await asyncio.gather(*map(self._value, refs))
        statuses = await self._statuses(listing, dict(zip(refs, values, strict=True)))
        return [status for status in statuses if status.record.firing or status.ref not in hidden]

    async def status(self, ref: str) -> WorkflowStatus:
        listing = await self.listing()
        is_listed = ref in listing.workflows or ref in listing.invalid
        if not is_listed and ref not in await self._in_unreadable_files(listing):
            raise UnknownWorkflowError(f"there is no workflow {ref}{did_you_mean(ref, listing.workflows)}")
        [status] = await self._statuses(listing, {ref: await self._value(ref)})
        return status

    async def state(self, status: WorkflowStatus) -> bytes | None:
        """The committed state. None when it is empty, expired or reset."""
        store = StateStore(status.ref, self._storage)
        try:
            return None if status.record.reset else await store.state(status.record)
        except PayloadMissingError:
            # A commit since then may have deleted it.
            return await store.state(await store.record(salvage=True))

    async def open_alerts(self, status: WorkflowStatus) -> list[Event]:
        state = await self.state(status) if status.record.firing else None
        if state and len(state) > LARGE_BYTES:
            return await asyncio.to_thread(open_alerts, state)
        return open_alerts(state) if state else []

    async def reset(self, ref: str) -> None:
        """Mark the state for its owner to empty. A run in progress loses its lease, and so cannot commit."""
        status = await self.status(ref)
        store, schedule = StateStore(status.ref, self._storage), status.workflow and status.workflow.schedule
        for _ in range(_RESET_ATTEMPTS):
            record = await store.record(salvage=True)
            if record is NO_RECORD:
                return
            # A corrupt record may have lost its cursor, and no occurrence may run twice.
            cursor = record.cursor or (
                schedule.latest(self._storage.clock()) if schedule and status.is_corrupt else None
            )
            if await store.replace(record, replace(record.released(), reset=True, cursor=cursor)):
                with suppress(CoordinationError):
                    await ChangeFeed(self._storage.coordinator).post(ref)
                return
        raise CoordinationError(f"could not change the record of {ref}; try again")

    async def trigger(
        self, ref: str, params: Mapping[str, str] | None = None, *, user: str | None = None, key: str | None = None
    ) -> RunResult:
        """Run the workflow now, and with a key only once. Raises BusyError if its lease stays taken."""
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

        request = Request(params, user, key)
        running = asyncio.create_task(run_now(context, workflow, listing.revision_of(workflow), request))
        context.running.add(running)
        running.add_done_callback(context.running.discard)
        # A run must reach its end even if the request that asked for it goes away.
        if result := await asyncio.shield(running) or (await self.result(ref, key) if key else None):
            return result
        raise NoResultError("The key has been used, and its run is no longer known.")

    async def result(self, ref: str, key: str) -> RunResult | None:
        """That of the run with this key, once it has ended. None if there has been no such run."""

        monotonic = asyncio.get_running_loop().time
        deadline = monotonic() + RESULT_WAIT_SECONDS

        async def is_alive(member: str) -> bool:
            if self.scheduling is None or monotonic() > deadline:
                raise BusyError("the run has not ended; try again shortly")
            return await self.scheduling.members.is_alive(member)

        return await RunKeys(self._storage).result(key, ref, is_alive)

    async def _in_unreadable_files(self, listing: Listing) -> set[str]:
        """A syntax error hides a file's ids, but their alerts stay open. Their records tell which there were."""
        if all(split_ref(name)[1] for name in listing.invalid):
            return set()
        refs = map(ref_of_key, await self._storage.coordinator.keys(RECORD_PREFIX))
        found = {ref for ref in refs if split_ref(ref)[0] in listing.invalid and listing.covers(ref)}
        return {ref for ref in found - listing.workflows.keys() - listing.invalid.keys() if not listing.retired(ref)}

    async def _value(self, ref: str) -> bytes | None:
        entry = await self._storage.coordinator.get(record_key(ref)) if split_ref(ref)[1] else None
        return entry.value if entry else None

    async def _statuses(self, listing: Listing, values: Mapping[str, bytes | None]) -> list[WorkflowStatus]:
        coordinator = self._storage.coordinator
        full_disk = await coordinator.full_disk() if isinstance(coordinator, LocalCoordinator) else None
        members = decode_roster(await coordinator.get(ROSTER_KEY))

        def status_of(ref: str, value: bytes | None) -> WorkflowStatus:
            """One unreadable record must not hide the other workflows."""
            workflow = listing.workflows.get(ref)
            problem = listing.invalid.get(ref) or (None if workflow else listing.invalid.get(split_ref(ref)[0]))
            known = ref, workflow, problem
            try:
                record = decode_record(record_key(ref), value)
            except NoemataError as error:
                return WorkflowStatus(*known, replace(salvage_record(value or b""), error=str(error)), is_corrupt=True)
            record = after_quiet_run(record, members.get(record.owner or ""))
            return WorkflowStatus(*known, replace(record, error=CANNOT_COMMIT + full_disk) if full_disk else record)

        return [status_of(ref, value) for ref, value in values.items()]
