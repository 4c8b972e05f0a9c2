"""A workflow's one record, which changes only by compare-and-set, and the payload that it points to."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from noemata.coordination.coordinator import CoordinationError, Coordinator, Entry
from noemata.state.payloads import Payloads, Pointer
from noemata.state.refs import record_key, state_folder
from noemata.support.errors import NoemataError
from noemata.support.times import Millis

FORMAT = 1
RETRY_SECONDS = 0.5


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: int
    # The last attempted occurrence. It never goes back.
    cursor: Millis | None = None
    # The definition's `version` when the payload was written.
    version: int = 1
    payload: Pointer | None = None
    # Names the committed state, empty state too. Event ids derive from it.
    state_id: str = msgspec.field(default="", name="nonce")
    # The lease: which member runs the workflow now, and which of its runs.
    owner: str | None = None
    token: str | None = None
    # The payload is kept only until its open alerts are resolved.
    reset: bool = False
    # When a read that succeeded first found the payload missing.
    missing_since: Millis | None = None
    # Lets a replica that gains the workflow, and a status page, know its health without the payload.
    firing: int = 0
    last_success: Millis | None = None
    error: str | None = None


NO_RECORD = Record(format=FORMAT)
_DECODER = msgspec.json.Decoder(Record)


def decode_record(key: str, value: bytes | None) -> Record:
    try:
        record = NO_RECORD if value is None else _DECODER.decode(value)
    except msgspec.DecodeError as error:
        raise NoemataError(f"the record {key} is corrupt ({error}); delete it to start anew") from None
    if record.format != FORMAT:
        raise NoemataError(f"the record {key} has format {record.format}, which only a newer Noemata reads")
    return record


@dataclass(frozen=True, slots=True)
class Storage:
    coordinator: Coordinator
    payloads: Payloads
    retention: Millis
    clock: Callable[[], Millis]
    # Returns text that no other call, in any process, returns.
    unique: Callable[[], str]


class Chain:
    """Remembers the record that it last read or wrote. A change to a stale one fails, so that is safe."""

    __slots__ = ("_entry", "_key", "_record", "folder", "ref", "storage")

    def __init__(self, ref: str, storage: Storage) -> None:
        self.ref = ref
        self.storage = storage
        self.folder = state_folder(ref)
        self._key = record_key(ref)
        self._entry: Entry | None = None
        self._record: Record | None = None

    def forget(self) -> None:
        self._record = None

    async def record(self) -> Record:
        if self._record is None:
            entry = await self.storage.coordinator.get(self._key)
            self._record, self._entry = decode_record(self._key, entry.value if entry else None), entry
        return self._record

    async def patient_record(self) -> Record:
        """Waits out a coordinator that is down."""
        while True:
            try:
                return await self.record()
            except CoordinationError:
                await asyncio.sleep(RETRY_SECONDS)

    async def replace(self, seen: Record, changed: Record) -> bool:
        """Try once. After False the write may still have happened, and the next `record` reads back to tell."""
        if seen is not self._record:
            return False
        self._record = None
        try:
            entry = await self.storage.coordinator.swap(self._key, self._entry, msgspec.json.encode(changed))
        except CoordinationError:
            await asyncio.sleep(RETRY_SECONDS)
            return False
        if entry is not None:
            self._record, self._entry = changed, entry
        return entry is not None

    def live_payload(self, record: Record) -> Pointer | None:
        """Rows past their TTL stay readable until a merge, so expiry is decided here."""
        pointer = record.payload
        return pointer if pointer and self.storage.clock() - pointer.written_at < self.storage.retention else None

    async def state(self, record: Record) -> bytes | None:
        pointer = self.live_payload(record)
        return None if pointer is None else await self.storage.payloads.read(self.folder, pointer)

    def emptied(self, record: Record) -> Record:
        return msgspec.structs.replace(
            record, payload=None, state_id=self.storage.unique(), reset=False, missing_since=None, firing=0
        )
