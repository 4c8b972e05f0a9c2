"""The right to run a workflow and commit. It rests on a token in the record, never on a clock."""

import logging

from msgspec.structs import replace

from noemata.coordination.members import Member, Members
from noemata.state.record import Record
from noemata.state.store import StateStore
from noemata.support.errors import NoemataError, SchemaOutdatedError

log = logging.getLogger(__name__)


class LeaseLostError(NoemataError):
    def __init__(self) -> None:
        super().__init__("the run lost its lease, to another run or to a reset, so nothing was committed")


class Lease:
    """Whoever else writes the record takes the token out, so `record` is current for as long as the lease holds."""

    def __init__(self, store: StateStore, record: Record) -> None:
        self.store, self.record, self.token = store, record, str(record.token)
        # Why the admission could not be written. The run can then only tell Alertmanager what it finds.
        self.refusal: NoemataError | None = None

    def holds(self, record: Record) -> bool:
        return record.token == self.token

    async def write(self, changed: Record) -> None:
        """A commit whose reply was lost is found by reading back: its state id is then the record's."""
        commits = changed.state_id != self.record.state_id
        while True:
            record = await self.store.patient_record()
            if record == changed or (commits and record.state_id == changed.state_id):
                break
            if not self.holds(record):
                raise LeaseLostError
            if await self.store.replace(record, changed):
                break
        self.record = changed


def after_quiet_run(record: Record, owner: Member | None) -> Record:
    """Only a success ends without a write, so a run that its owner's heartbeat shows to be over has succeeded."""
    if record.admission is None:
        return record
    number, at = record.admission
    return record.released() if owner is None else record if owner.runs(number) else record.succeeded(at)


class Leases:
    """Takes leases for this replica, and judges those of others."""

    def __init__(self, members: Members) -> None:
        self._members = members
        # The ref of each run that is under way, by token.
        self.active: dict[str, str] = {}

    async def free(self, record: Record) -> Record | None:
        """The record without a lease whose run is over. None while the run goes on."""
        members = self._members
        if record.owner is None or record.token in self.active:
            return None if record.owner else record
        if record.owner == members.me:
            return record.succeeded(record.admission[1]) if record.admission else record.released()
        alive = await members.is_alive(record.owner)
        record = after_quiet_run(record, members.last_heard(record.owner))
        return None if record.token and alive else record.released()

    async def take(self, store: StateStore, seen: Record, wanted: Record) -> Lease | None:
        """Admit a run: one write advances the cursor and names its owner. `end` must follow."""
        unique = store.storage.unique
        lease = Lease(
            store, replace(wanted, owner=self._members.me, token=unique(), state_id=seen.state_id or unique())
        )
        self.active[lease.token] = store.ref
        taken = False
        try:
            taken = await store.replace(seen, lease.record)
        except SchemaOutdatedError:
            raise
        except NoemataError as error:
            # Only a disk refuses outright, and a disk has one scheduler, so nobody else runs this occurrence.
            lease.record, lease.refusal, taken = replace(lease.record, state_id=seen.state_id), error, True
        else:
            taken = taken or await _landed(lease, seen)
        finally:
            if not taken:
                self.end(lease)
        owner = seen.owner if taken and seen.owner != self._members.me else None
        if owner and not (seen.admission and wanted.last_success == seen.admission[1]):
            log.warning("run.abandoned", extra={"workflow": store.ref, "run_id": seen.token, "instance": owner})
        return lease if taken else None

    def end(self, lease: Lease) -> None:
        self.active.pop(lease.token, None)


async def _landed(lease: Lease, seen: Record) -> bool:
    """An unanswered admission could still land, as a lease with no run behind it. Rewriting the record bars that."""
    while True:
        record = await lease.store.patient_record()
        if record != seen or await lease.store.replace(record, record):
            return lease.holds(record)
