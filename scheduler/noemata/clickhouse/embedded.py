"""ClickHouse inside this process, through chdb."""

import asyncio
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from noemata.clickhouse.database import NO_SETTINGS, ClickHouseError, ExternalTable, Settings
from noemata.errors import NoemataError, UsageError
from noemata.quoting import identifier, literal

FOLDER_IN_USE = 76
THREADS = 8


class EmbeddedDatabase:
    """Starts at first use. A process can have only one folder open at a time, and a folder only one process.

    A cancelled call stops waiting, but its query runs on until its `max_execution_time`.
    """

    def __init__(self, folder: Path, database: str = "default") -> None:
        self._folder = folder
        self._database = database
        self._threads: ThreadPoolExecutor | None = None
        self._starting = threading.Lock()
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
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)
        anchor, self._anchor = self._anchor, None
        if anchor:
            await asyncio.to_thread(anchor.close)

    async def _in_thread(self, work: Callable[[], bytes]) -> bytes:
        self._threads = self._threads or ThreadPoolExecutor(THREADS, "embedded")
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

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
            if self._anchor is None and answer.code in (FOLDER_IN_USE, None):
                raise ClickHouseError(
                    f"cannot open embedded ClickHouse in {self._folder}, which only one process can use at a time; "
                    f"stop the other one, or set clickhouse.url ({answer})",
                    answer.code,
                ) from None
            raise answer from None

    def _connect(self) -> Any:
        try:
            import chdb
        except ImportError:
            raise UsageError(
                'embedded ClickHouse is not installed: set clickhouse.url, or install noemata with its "embedded" extra'
            ) from None
        if "?" in str(self._folder.absolute()):
            raise UsageError(f"embedded ClickHouse cannot use a path with ? in it: {self._folder.absolute()}")
        self._folder.mkdir(parents=True, exist_ok=True)
        return chdb.connect(str(self._folder.absolute()))


def _apply(session: Any, settings: Settings) -> None:
    if settings:
        session.query("SET " + ", ".join(f"{name} = {literal(str(value))}" for name, value in settings.items()))


def _insert(session: Any, target: str, data: bytes, format: str) -> None:
    if not data:
        return
    with tempfile.NamedTemporaryFile(prefix="noemata-") as file:
        file.write(data)
        file.flush()
        session.query(f"INSERT INTO {target} FROM INFILE {literal(file.name)} FORMAT {format}")
