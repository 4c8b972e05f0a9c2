"""A ClickHouse server, over HTTP."""

import asyncio
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self
from urllib.parse import urlsplit

import aiohttp
import clickhouse_connect
from clickhouse_connect.driver import exceptions
from clickhouse_connect.driver.asyncclient import AsyncClient
from clickhouse_connect.driver.external import ExternalData

from noemata import __version__
from noemata.clickhouse.database import NO_SETTINGS, ClickHouseError, ExternalTable, Settings, UnreachableError
from noemata.config.model import ClickHouseConfig
from noemata.support.errors import UsageError

CONNECT_SECONDS = 5
# Callers set real deadlines; this only ends a request whose caller has none.
SILENCE_SECONDS = 300
# Above the greatest `workflows.concurrency`, so that workflow queries cannot starve the file store.
MAX_CONNECTIONS = 300
# Older servers close an idle connection after 3 seconds, which would race with its reuse.
KEEPALIVE_SECONDS = 2.5


class ServerDatabase:
    """Connects at first use, and again after a failure, so it can be made while ClickHouse is down."""

    def __init__(self, config: ClickHouseConfig, username: str, password: str, database: str | None) -> None:
        if config.url is None:
            raise UsageError("this needs a ClickHouse server; set clickhouse.url")
        self.url = config.url
        self.username = username
        self._password = password
        self._database = database
        self._ca_file = config.ca_file
        self._client: AsyncClient | None = None
        self._connecting = asyncio.Lock()

    @classmethod
    def for_data(cls, config: ClickHouseConfig) -> Self:
        """The server's identity, in the database of the data."""
        return cls(config, config.username, config.password.get_secret_value(), config.database)

    @classmethod
    def for_store(cls, config: ClickHouseConfig) -> Self:
        """The server's identity in no database, so that the store works before the data's database exists."""
        return cls(config, config.username, config.password.get_secret_value(), None)

    @classmethod
    def for_admin(cls, config: ClickHouseConfig) -> Self:
        if config.admin_username is None:
            return cls.for_store(config)
        return cls(config, config.admin_username, config.admin_password.get_secret_value(), None)

    async def query(
        self,
        sql: str,
        *,
        format: str | None = None,
        settings: Settings = NO_SETTINGS,
        tables: Sequence[ExternalTable] = (),
    ) -> bytes:
        external = ExternalData() if tables else None
        if external:
            for table in tables:
                external.add_file(file_name=table.name, data=table.data, fmt=table.format, structure=table.structure)
        with self._translated():
            client = await self._connected()
            return await client.raw_query(sql, settings=dict(settings), fmt=format, external_data=external)

    async def insert(
        self, table: str, columns: Sequence[str], data: bytes, *, format: str, settings: Settings = NO_SETTINGS
    ) -> None:
        with self._translated():
            client = await self._connected()
            await client.raw_insert(table, columns, data, settings=dict(settings), fmt=format)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def _connected(self) -> AsyncClient:
        async with self._connecting:
            if self._client is None:
                self._client = await self._connect()
            return self._client

    async def _connect(self) -> AsyncClient:
        parts = urlsplit(self.url)
        host = str(parts.hostname)
        if self._ca_file:
            try:
                ssl.create_default_context(cafile=self._ca_file)
            except OSError as error:
                raise UsageError(f"clickhouse.ca_file: cannot load {self._ca_file}: {error}") from None
        return await clickhouse_connect.get_async_client(
            interface=parts.scheme,
            host=f"[{host}]" if ":" in host else host,
            port=parts.port or (443 if parts.scheme == "https" else 80),
            proxy_path=parts.path.rstrip("/"),
            username=self.username,
            password=self._password,
            database=self._database,
            ca_cert=str(self._ca_file) if self._ca_file else None,
            client_name=f"noemata/{__version__}",
            compress=False,
            autogenerate_session_id=False,
            connect_timeout=CONNECT_SECONDS,
            send_receive_timeout=SILENCE_SECONDS,
            connector_limit=MAX_CONNECTIONS,
            connector_limit_per_host=MAX_CONNECTIONS,
            keepalive_timeout=KEEPALIVE_SECONDS,
            query_retries=0,
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.Error, aiohttp.ClientError, OSError) as error:
            answer = ClickHouseError.from_reply(str(error))
            if answer.code is None and not isinstance(error, exceptions.ProgrammingError):
                raise UnreachableError(f"cannot reach ClickHouse at {self.url}: {error or 'timed out'}") from None
            raise answer from None
