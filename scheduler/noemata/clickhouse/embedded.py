"""ClickHouse inside this process, through chdb."""

import asyncio
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from noemata.clickhouse.database import (
    ACCESS_DENIED,
    NO_SETTINGS,
    UNKNOWN_TABLE,
    ClickHouseError,
    ExternalTable,
    Settings,
)
from noemata.sql.quoting import identifier, literal
from noemata.support.errors import NoemataError, UsageError

FOLDER_IN_USE = "Cannot lock file"
THREADS = 8

# The default database takes any file's path for a table's name, and needs the grant on files even to create a table.
# So that grant is in a role, which a read-only query gives up. Nothing grants a way to another host.
_CONFIG = "<clickhouse><users_config>{users}</users_config></clickhouse>"
_USERS = """<clickhouse>
  <profiles><default/></profiles><quotas><default/></quotas>
  <roles><files><grants><query>GRANT READ ON FILE</query></grants></files></roles>
  <users><default>
    <password/><networks><ip>::/0</ip></networks><profile>default</profile><quota>default</quota>
    <grants>
      <query>GRANT SHOW, SELECT, INSERT, ALTER, CREATE, DROP, TRUNCATE, OPTIMIZE, SYSTEM, dictGet ON *.*</query>
      <query>GRANT files</query>
    </grants>
  </default></users>
</clickhouse>"""


class EmbeddedDatabase:
    """Starts at first use. A process can have only one folder open at a time, and a folder only one process.

    A cancelled call stops waiting, but its query runs on until its `max_execution_time`, or until `close`.
    """

    def __init__(self, folder: Path, database: str = "default") -> None:
        self._folder = folder
        self._database = database
        self._threads: ThreadPoolExecutor | None = None
        self._starting = threading.Lock()
        self._abandoned: set[Future[bytes]] = set()
        # The engine runs for as long as one connection is open.
        self._anchor: Any = None

    async def query(
        self,
        sql: str,
        *,
        format: str | None = None,
        settings: Settings = NO_SETTINGS,
        tables: Sequence[ExternalTable] = (),
    ) -> bytes:
        def run() -> bytes:
            with self._session() as session:
                for table in tables:
                    name = identifier(table.name)
                    session.query(f"CREATE TEMPORARY TABLE {name} ({table.structure}) ENGINE = Memory")
                    _insert(session, name, table.data, table.format)
                _apply(session, settings)
                return bytes(session.query(sql, format or "TabSeparated").bytes())

        return await self._in_thread(run)

    async def insert(
        self, table: str, columns: Sequence[str], data: bytes, *, format: str, settings: Settings = NO_SETTINGS
    ) -> None:
        def run() -> bytes:
            with self._session() as session:
                _apply(session, settings)
                listed = f" ({', '.join(map(identifier, columns))})" if columns else ""
                _insert(session, table + listed, data, format)
            return b""

        await self._in_thread(run)

    async def close(self) -> None:
        threads, self._threads = self._threads, None
        if threads:
            if self._anchor and self._abandoned:
                await asyncio.to_thread(self._anchor.query, "KILL QUERY WHERE Settings['readonly'] != '' ASYNC")
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)
        anchor, self._anchor = self._anchor, None
        if anchor:
            await asyncio.to_thread(anchor.close)
            self._config.cleanup()

    async def _in_thread(self, work: Callable[[], bytes]) -> bytes:
        self._threads = self._threads or ThreadPoolExecutor(THREADS, "embedded")
        future = self._threads.submit(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._abandoned.add(future)
            future.add_done_callback(self._abandoned.discard)
            raise

    @contextmanager
    def _session(self) -> Iterator[Any]:
        """A connection for one statement, because `readonly` cannot be taken off a connection again."""
        try:
            with self._starting:
                if self._anchor is None:
                    self._anchor = self._connect()
                    self._anchor.query(f"CREATE DATABASE IF NOT EXISTS {identifier(self._database)}")
            with closing(self._connect()) as session:
                session.query(f"USE {identifier(self._database)}")
                yield session
        except NoemataError:
            raise
        except Exception as error:  # chdb raises several types, and some of them plain.
            answer = ClickHouseError.from_reply(str(error))
            if self._anchor is None and FOLDER_IN_USE in str(error):
                raise ClickHouseError(
                    f"cannot open embedded ClickHouse in {self._folder}, which only one process can use at a time; "
                    "stop the other one, or set clickhouse.url",
                    answer.code,
                ) from None
            if answer.code == ACCESS_DENIED and "READ ON FILE" in str(answer):
                message = f"embedded ClickHouse in {self._folder} has no such table, and a workflow cannot read a file"
                raise ClickHouseError(f"{message}; to use a server, set clickhouse.url", UNKNOWN_TABLE) from None
            raise answer from None

    def _connect(self) -> Any:
        try:
            import chdb
        except ImportError:
            raise UsageError(
                'embedded ClickHouse is not installed: set clickhouse.url, or install noemata with its "embedded" extra'
            ) from None
        folder = self._folder.absolute()
        if "?" in str(folder):
            raise UsageError(f"embedded ClickHouse cannot use a path with ? in it: {folder}")
        if self._anchor is None:
            folder.mkdir(parents=True, exist_ok=True)
            self._config = tempfile.TemporaryDirectory(prefix="noemata-")
            users = Path(self._config.name, "users.xml")
            users.write_text(_USERS, "utf-8")
            users.with_name("config.xml").write_text(_CONFIG.format(users=escape(str(users))), "utf-8")
        return chdb.connect(f"{folder}?config-file={self._config.name}/config.xml")


def _apply(session: Any, settings: Settings) -> None:
    if settings.get("readonly"):
        session.query("SET ROLE NONE")
    if settings:
        session.query("SET " + ", ".join(f"{name} = {literal(str(value))}" for name, value in settings.items()))


def _insert(session: Any, target: str, data: bytes, format: str) -> None:
    if not data:
        return
    with tempfile.NamedTemporaryFile(prefix="noemata-") as file:
        file.write(data)
        file.flush()
        session.query(f"INSERT INTO {target} FROM INFILE {literal(file.name)} FORMAT {format}")
