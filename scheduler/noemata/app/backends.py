"""The file store and the coordinator, and what is built straight on them."""

import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from noemata.clickhouse.database import Database
from noemata.clickhouse.server import ServerDatabase
from noemata.config import Config
from noemata.coordination.connect import coordinator_for
from noemata.coordination.coordinator import RECORD_PREFIX, Coordinator
from noemata.coordination.table import select_values
from noemata.publishing.revisions import Revisions
from noemata.scheduling.definitions import Definitions, Draft
from noemata.scheduling.operations import Operations
from noemata.schema.gate import require_schema
from noemata.state.payloads import Payloads
from noemata.state.store import Storage
from noemata.store.files import FileStore
from noemata.store.local import LocalStore
from noemata.store.remote import RemoteStore
from noemata.support import times
from noemata.support.disk import keep_out_of_git, read_if_present, write_durably
from noemata.support.errors import UsageError
from noemata.workspace.teams import Teams


@dataclass(frozen=True)
class Backends:
    config: Config
    # The server's identity in no database. None with embedded ClickHouse.
    database: Database | None
    store: FileStore
    coordinator: Coordinator

    async def require_schema(self, *, any_retention: bool = False) -> None:
        if self.database:
            await require_schema(self.config, self.database, any_retention=any_retention)

    def storage(self, store: FileStore) -> Storage:
        file_store = self.config.file_store
        return Storage(
            coordinator=self.coordinator,
            # Whether or not a cluster is named: ClickHouse Cloud replicates without one.
            payloads=Payloads(store, replicated=self.config.fs == "remote"),
            retention=file_store.schedule_state_retention_days * times.DAY,
            clock=times.now,
            unique=lambda: uuid.uuid4().hex,
        )

    def definitions(self, store: FileStore) -> Definitions:
        config = self.config
        selection = config.selection if config.fs == "local" else "non_local"
        draft = None if selection == "non_local" else Draft(config.workspace, _instance_id(config))
        return Definitions(Revisions(store), selection, draft, Teams.of(config))

    def operations(self) -> Operations:
        config, all_records = self.config, None
        if config.keeper and self.database:
            place = config.file_store.database, config.namespace
            all_records = partial(select_values, self.database, *place, RECORD_PREFIX)
        return Operations(Revisions(self.store), self.definitions(self.store), self.storage(self.store), all_records)


@asynccontextmanager
async def open_backends(config: Config) -> AsyncIterator[Backends]:
    """Nothing is contacted until it is used."""
    async with AsyncExitStack() as stack:
        database = ServerDatabase.for_store(config.clickhouse) if config.clickhouse.url else None
        store: FileStore = LocalStore(config.workspace)
        if database:
            stack.push_async_callback(database.close)
            if config.fs == "remote":
                store = RemoteStore(database, config.file_store, config.namespace)
        coordinator = coordinator_for(config)
        stack.push_async_callback(coordinator.close)
        yield Backends(config, database, store, coordinator)


@asynccontextmanager
async def open_store(config: Config) -> AsyncIterator[FileStore]:
    """Refuses a store whose formats are not this binary's. Its retention may differ."""
    async with open_backends(config) as backends:
        await backends.require_schema(any_retention=True)
        yield backends.store


@asynccontextmanager
async def open_operations(config: Config) -> AsyncIterator[Operations]:
    async with open_backends(config) as backends:
        await backends.require_schema(any_retention=True)
        yield backends.operations()


def _instance_id(config: Config) -> str:
    """Scopes local workflows. It lives with their records, so both go together."""
    path = config.data_folder / "instance"
    try:
        if read_if_present(path) is None:
            keep_out_of_git(config.data_folder)
            write_durably(path, uuid.uuid4().hex[:8].encode())
        return path.read_text(encoding="utf-8").strip()
    except OSError as error:
        raise UsageError(f"cannot use {path}: {error.strerror}") from None
