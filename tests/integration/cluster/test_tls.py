"""ClickHouse's own TLS listener."""

import asyncio
import ssl

import pytest

from noemata.clickhouse.database import UnreachableError
from noemata.clickhouse.http import HttpInterface, Request
from noemata.clickhouse.server import ServerDatabase
from noemata.config.fields import TlsOptions
from noemata.config.model import ClickHouseConfig
from tests.harness.clickhouse import ClickHouse
from tests.harness.levels import FILE, FRAME, Levels, check
from tests.harness.processes import free_port, listening, wait_until
from tests.harness.replicas import RELEASE
from tests.harness.tls import Authority


async def test_commands_work_over_https_and_trust_only_the_given_authority(workspace, tmp_path):
    authority, port = Authority(tmp_path / "ca"), free_port()
    certificate = authority.issue("clickhouse")
    listener = f"""<https_port>{port}</https_port><openSSL><server>
      <certificateFile>{certificate.cert_file}</certificateFile><privateKeyFile>{certificate.key_file}</privateKeyFile>
      <verificationMode>none</verificationMode></server></openSSL>"""
    with ClickHouse(tmp_path / "clickhouse", release=RELEASE, extra_xml=listener) as server:
        wait_until(lambda: listening(server.host, port), "the TLS listener")
        server.sql("CREATE DATABASE otel")
        Levels(server, "otel").set(9)
        section = server.config("otel") | {"url": f"https://127.0.0.1:{port}"}
        workspace.write({"@frames/index.frame.json": FRAME, FILE: {"w": check()}})
        workspace.configure(fs="remote", clickhouse=section | {"ca_file": str(authority.ca_file)})
        workspace.noemata("schema", "upgrade")
        workspace.noemata("publish")
        assert "firing" in workspace.noemata("run", "w").stdout

        for trusted in (None, Authority(tmp_path / "other").ca_file):
            database = ServerDatabase.for_store(ClickHouseConfig(**section, ca_file=trusted))
            with pytest.raises(UnreachableError, match="certificate verify failed"):
                await database.query("SELECT 1")
            await database.close()


async def test_a_client_closes_after_the_server_has_ended_its_connections(tmp_path):
    async def hang_up(reader, writer):
        await reader.readuntil(b"SELECT 1")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n1")
        writer.close()

    authority = Authority(tmp_path / "ca")
    certificate, context = authority.issue("clickhouse"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.cert_file, certificate.key_file)
    async with await asyncio.start_server(hang_up, "127.0.0.1", port := free_port(), ssl=context):
        interface = HttpInterface(f"https://127.0.0.1:{port}", "server", "", TlsOptions(ca_file=authority.ca_file))
        assert [await interface.post(Request("SELECT 1", {})) for _ in range(2)] == [b"1", b"1"]
        await interface.close()
