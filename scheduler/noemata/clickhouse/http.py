"""ClickHouse's HTTP interface, through clickhouse-connect: one request, and its answer or its error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
from clickhouse_connect.driver import exceptions
from clickhouse_connect.driver.asyncclient import AsyncClient
from clickhouse_connect.driver.external import ExternalData

from noemata import __version__
from noemata.clickhouse.database import AUTHENTICATION_FAILED, ClickHouseError, ExternalTable, UnreachableError
from noemata.config.fields import TlsOptions
from noemata.support.tls import client_context

CONNECT_SECONDS = 5
# Callers set real deadlines; this only ends a request whose caller has none.
SILENCE_SECONDS = 300
# Above the greatest `workflows.concurrency`, so that workflow queries cannot starve the file store.
MAX_CONNECTIONS = 300
# Older servers close an idle connection after 3 seconds, which would race with its reuse.
KEEPALIVE_SECONDS = 2.5


@dataclass(frozen=True, slots=True)
class Request:
    statement: str
    # What goes in the URL.
    parameters: Mapping[str, str]
    tables: Sequence[ExternalTable] = ()
    # Those of an INSERT.
    rows: bytes | None = None


class _Client(AsyncClient):
    """Without the library's opening queries, which a profile with `offset`, a row limit or the query cache breaks.

    `profile.py` asks the server instead, so every setting is sent as it is given.
    """

    optional_transport_settings: set[str] = set()  # noqa: RUF012

    async def _initialize(self) -> None:
        # With it, aiohttp aborts TLS connections that have already ended, which raises on Python 3.11.2.
        self._backend.connector_kwargs.pop("enable_cleanup_closed", None)
        self._backend.ensure_session()


class HttpInterface:
    def __init__(self, url: str, username: str, password: str, tls: TlsOptions) -> None:
        self._url, self._username, self._password, self._tls = url, username, password, tls
        self._clients: dict[tuple[bool, bool], AsyncClient] = {}

    async def post(self, request: Request, *, new_connection: bool = False) -> bytes:
        """A balancer of TCP connections gives another server only to a new connection."""
        external = ExternalData() if request.tables else None
        if external:
            for table in request.tables:
                external.add_file(file_name=table.name, data=table.data, fmt=table.format, structure=table.structure)
        settings = dict(request.parameters)
        try:
            client = await self._client(new_connection, as_form=bool(external))
            if request.rows is None:
                return await client.raw_query(request.statement, settings=settings, external_data=external)
            await client.raw_insert(insert_block=f"{request.statement}\n".encode() + request.rows, settings=settings)
        except (exceptions.Error, aiohttp.ClientError, OSError) as error:
            answer = ClickHouseError.from_reply(str(error))
            if answer.code is not None or isinstance(error, exceptions.ProgrammingError):
                raise answer from None
            if "HTTP status 401" in str(error):
                raise ClickHouseError(f"the proxy at {self._url} refused the login", AUTHENTICATION_FAILED) from None
            raise UnreachableError(f"cannot reach ClickHouse at {self._url}: {error or 'timed out'}") from None
        return b""

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()

    async def _client(self, new_connection: bool, *, as_form: bool) -> AsyncClient:
        """`as_form` keeps a query that has external tables out of the URL, which proxies keep short."""
        if client := self._clients.get((new_connection, as_form)):
            return client
        parts = urlsplit(self._url)
        host = str(parts.hostname)
        files = self._tls.ca_file, self._tls.cert_file, self._tls.key_file
        if any(files):
            # For its errors, which name the field.
            client_context(*files, at="clickhouse.")
        ca_cert, client_cert, client_key = (str(file) if file else None for file in files)
        client = self._clients[new_connection, as_form] = _Client(
            interface=parts.scheme,
            host=f"[{host}]" if ":" in host else host,
            port=parts.port or (443 if parts.scheme == "https" else 80),
            proxy_path=parts.path.rstrip("/"),
            username=self._username,
            password=self._password,
            ca_cert=ca_cert,
            client_cert=client_cert,
            client_cert_key=client_key,
            # The certificate never stands in for a password, since the pages log people in through this client.
            tls_mode="strict",
            client_name=f"noemata/{__version__}",
            headers={"Connection": "close"} if new_connection else None,
            form_encode_query_params=as_form,
            compress=False,
            connect_timeout=CONNECT_SECONDS,
            send_receive_timeout=SILENCE_SECONDS,
            connector_limit=MAX_CONNECTIONS,
            connector_limit_per_host=MAX_CONNECTIONS,
            keepalive_timeout=KEEPALIVE_SECONDS,
            query_retries=0,
        )
        return await client.__aenter__()
