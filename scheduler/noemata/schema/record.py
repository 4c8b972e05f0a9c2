"""The store's own note of what its tables carry."""

import uuid
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from noemata import __version__
from noemata.clickhouse.database import UNKNOWN_DATABASE, UNKNOWN_TABLE, ClickHouseError
from noemata.config.model import FileStoreConfig
from noemata.store.areas import AREAS_HASH
from noemata.store.files import FileStore, read_current, replace
from noemata.support import times
from noemata.support.errors import SchemaRefusedError

# Raise it with any change to a stored format: tables, records, payloads or revisions.
SCHEMA_VERSION = 2
RECORD_PATH = ".shared/schema/file_store.json"
# Tells stores apart, whatever URLs lead to them.
ID_PATH = ".shared/schema/store_id"


class Writer(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: str = ""
    # The NoemataDeployment, as NAMESPACE/NAME, when the operator ran the upgrade.
    deployment: str | None = None


class SchemaRecord(BaseModel):
    """Keeps fields that it does not know, so that an older operator compares a newer scheduler's record whole."""

    model_config = ConfigDict(frozen=True, extra="allow")

    schema_version: int
    areas: str
    run_retention_days: int
    schedule_state_retention_days: int
    written_by: Writer = Writer()

    @classmethod
    def needed_by(cls, config: FileStoreConfig, deployment: str | None = None) -> Self:
        return cls(
            schema_version=SCHEMA_VERSION,
            areas=AREAS_HASH,
            run_retention_days=config.run_retention_days,
            schedule_state_retention_days=config.schedule_state_retention_days,
            written_by=Writer(version=__version__, deployment=deployment),
        )

    def matches(self, other: "SchemaRecord | None") -> bool:
        return other is not None and self.model_dump(exclude={"written_by"}) == other.model_dump(exclude={"written_by"})


async def read_record(store: FileStore, *, fresh: bool = False) -> SchemaRecord | None:
    """None when the store has no record, or no tables yet."""
    try:
        content = await read_current(store, RECORD_PATH, fresh=fresh)
    except ClickHouseError as error:
        if error.code in (UNKNOWN_DATABASE, UNKNOWN_TABLE):
            return None
        raise
    try:
        return None if content is None else SchemaRecord.model_validate_json(content)
    except ValidationError:
        raise SchemaRefusedError(
            f"{RECORD_PATH} is not a record that this version reads; use the version that wrote it, or set "
            "file_store.database to a new database"
        ) from None


async def read_store_id(store: FileStore, *, fresh: bool = False) -> str | None:
    """None for a store that only the first release has upgraded. It is the file's hash, and so outlives its content."""
    version = (await store.stat([ID_PATH], fresh=fresh)).get(ID_PATH)
    return version.hash[:32] if version else None


async def write_record(store: FileStore, record: SchemaRecord) -> None:
    if await read_store_id(store, fresh=True) is None:
        await replace(store, ID_PATH, uuid.uuid4().hex.encode(), times.now())
    await replace(store, RECORD_PATH, record.model_dump_json().encode(), times.now())
