"""Reads every workflow's record in one query.

Through Keeper's client each record is a request, and thousands of them would queue ahead of the scheduler's own.
"""

import msgspec

from noemata.clickhouse.database import Database
from noemata.config import Config
from noemata.coordination.coordinator import RECORD_PREFIX
from noemata.quoting import literal
from noemata.runtime.chain import FORMAT, NO_RECORD, Record
from noemata.runtime.definitions import Listing
from noemata.runtime.operations import WorkflowStatus
from noemata.runtime.refs import record_key
from noemata.schema.tables import coordination_table

_UNREADABLE = Record(format=FORMAT, error="its record is corrupt, or was written by a newer Noemata")
_ROWS = msgspec.json.Decoder(tuple[str, str])
_RECORD = msgspec.json.Decoder(Record)


async def statuses_from_table(config: Config, database: Database, listing: Listing) -> list[WorkflowStatus]:
    reply = await database.query(
        f"SELECT key, toValidUTF8(value) FROM {coordination_table(config).quoted} "
        f"WHERE startsWith(key, {literal(RECORD_PREFIX)})",
        format="JSONCompactEachRow",
    )
    values = dict(_ROWS.decode_lines(reply))
    return [
        WorkflowStatus(ref, listing.workflows.get(ref), listing.invalid.get(ref), _record(values.get(record_key(ref))))
        for ref in sorted({*listing.workflows, *listing.invalid})
    ]


def _record(value: str | None) -> Record:
    try:
        record = NO_RECORD if value is None else _RECORD.decode(value)
    except msgspec.DecodeError:
        return _UNREADABLE
    return record if record.format == FORMAT else _UNREADABLE
