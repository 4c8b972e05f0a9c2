from pydantic import TypeAdapter

from noemata.clickhouse.server import ServerDatabase
from noemata.config.delivery import Destination
from noemata.config.model import ClickHouseConfig
from noemata.delivery.destinations.probe import probe
from tests.harness.alertmanager import Alertmanager
from tests.harness.receiver import Receiver


async def faults(database=None, **destination):
    return await probe(TypeAdapter(Destination).validate_python(destination), database)


async def test_http_destinations_are_tried_without_an_event(tmp_path):
    async with Receiver(lambda _: 401) as locked:
        with Alertmanager(tmp_path) as alertmanager:
            assert await faults(type="alertmanager", urls=[alertmanager.url, locked.url]) == [f"{locked.url}: HTTP 401"]
        assert await faults(type="otlp", endpoint=locked.url) == ["HTTP 401"]
        assert await faults(type="webhook", url=locked.url) == []
    assert [request.body for request in locked.requests] == [b"[]", b"", b""]
    [fault] = await faults(type="webhook", url=locked.url)
    assert "Cannot connect" in fault


async def test_a_table_needs_its_layout_and_a_grant(clickhouse):
    clickhouse.sql("CREATE DATABASE IF NOT EXISTS otel")
    clickhouse.sql("CREATE TABLE otel.probed (Timestamp DateTime, Body String, LogAttributes String) ENGINE = Null")
    server, reader = (
        ServerDatabase.for_store(ClickHouseConfig(**clickhouse.config(user=u))) for u in ("server", "bob")
    )
    try:
        assert await faults(server, type="clickhouse", table="otel.probed") == []
        assert "GRANT INSERT ON `otel`.`probed`" in (await faults(reader, type="clickhouse", table="otel.probed"))[0]
        assert "does not exist" in (await faults(server, type="clickhouse", table="otel.absent"))[0]
    finally:
        await server.close()
        await reader.close()
        clickhouse.sql("DROP TABLE otel.probed")
