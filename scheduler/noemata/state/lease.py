"""The right to run a workflow and publish its state. It rests on a token in the record, never on a clock."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from noemata.coordination.members import Members
from noemata.state.store import Chain, Record
from noemata.support.errors import NoemataError
from noemata.support.times import Millis

log = logging.getLogger(__name__)


class LeaseLostError(NoemataError):
    def __init__(self) -> None:
        super().__init__("the run lost its lease, to another run or to a reset, so its state was not published")


class Lease:
    def __init__(self, chain: Chain, token: str) -> None:
        self.chain = chain
        self.token = token

    def holds(self, record: Record) -> bool:
        return record.token == self.token

    async def change(self, changed: Callable[[Record], Record]) -> Record:
        """Change the record if the lease is still ours. An attempt whose reply was lost is found by reading back."""
        attempt = None
        while True:
            record = await self.chain.patient_record()
            if attempt is not None and self._shows(record, attempt):
                return attempt
            if not self.holds(record):
                raise LeaseLostError
            attempt = attempt or changed(record)
            if await self.chain.replace(record, attempt):
                return attempt

    def _shows(self, record: Record, attempt: Record) -> bool:
        """Our write is there, or a later admission was built on it."""
        later = replace(attempt, cursor=record.cursor, owner=record.owner, token=record.token)
        return record == attempt or (record.token != self.token and record == later)


class Leases:
    """Takes leases for this process, and judges those of others."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._active: set[str] = set()

    async def take(self, chain: Chain, free: Record, cursor: Millis | None) -> Lease | None:
        """Admit a run: one write advances the cursor and names its owner. `end` must follow."""
        lease = Lease(chain, chain.storage.unique())
        state_id = free.state_id or chain.storage.unique()
        admitted = replace(free, cursor=cursor, owner=self._members.me, token=lease.token, state_id=state_id)
        self._active.add(lease.token)
        taken = False
        try:
            taken = await chain.replace(free, admitted) or await _landed(lease, free)
        finally:
            if not taken:
                self.end(lease)
        if taken and free.token:
            log.warning("run.abandoned", extra={"workflow": chain.ref, "run_id": free.token, "instance": free.owner})
        return lease if taken else None

    def end(self, lease: Lease) -> None:
        self._active.discard(lease.token)

    async def is_held(self, record: Record) -> bool:
        if record.owner is None or record.owner == self._members.me:
            return record.token in self._active
        return await self._members.is_alive(record.owner)


async def _landed(lease: Lease, free: Record) -> bool:
    """An unanswered admission could still land, as a lease with no run behind it. Rewriting the record bars that."""
    while True:
        record = await lease.chain.patient_record()
        if record != free or await lease.chain.replace(record, record):
            return lease.holds(record)
