"""The right to run a workflow and publish its state. It rests on a token in the record, never on a clock."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from noemata.errors import NoemataError
from noemata.runtime.chain import Chain, Record
from noemata.runtime.membership import Members
from noemata.times import Millis

# A lease whose write landed after its owner had given it up would otherwise last as long as that process.
ABANDONED_SECONDS = 120.0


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
            if attempt is not None and _shows(record, attempt):
                return attempt
            if not self.holds(record):
                raise LeaseLostError
            attempt = attempt or changed(record)
            if await self.chain.replace(record, attempt):
                return attempt


def _shows(record: Record, attempt: Record) -> bool:
    """Our write is there, or a later admission was built on it."""
    later = {"cursor": record.cursor, "owner": record.owner, "token": record.token}
    return record == attempt or (record.token != attempt.token and record == replace(attempt, **later))


class Leases:
    """Takes leases for this process, and judges those of others."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._active: set[str] = set()
        self._foreign: dict[str, tuple[Record, float]] = {}

    async def take(self, chain: Chain, free: Record, cursor: Millis | None) -> Lease | None:
        """Admit a run: one write advances the cursor and names its owner. `end` must follow."""
        lease = Lease(chain, chain.storage.unique())
        nonce = free.nonce or chain.storage.unique()
        admitted = replace(free, cursor=cursor, owner=self._members.me, token=lease.token, nonce=nonce)
        self._active.add(lease.token)
        taken = False
        try:
            taken = await chain.replace(free, admitted) or lease.holds(await chain.patient_record())
        finally:
            if not taken:
                self.end(lease)
        return lease if taken else None

    def end(self, lease: Lease) -> None:
        self._active.discard(lease.token)

    async def is_held(self, ref: str, record: Record, budget_seconds: float) -> bool:
        if record.owner is None or record.owner == self._members.me:
            self._foreign.pop(ref, None)
            return record.token in self._active
        now = asyncio.get_running_loop().time()
        if ref not in self._foreign or self._foreign[ref][0] != record:
            self._foreign[ref] = record, now
        abandoned = now - self._foreign[ref][1] > budget_seconds + ABANDONED_SECONDS
        return not abandoned and await self._members.is_alive(record.owner)
