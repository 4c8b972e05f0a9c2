import pytest

from noemata.clickhouse.embedded import EmbeddedDatabase
from noemata.clickhouse.server import ServerDatabase
from noemata.config.model import ClickHouseConfig
from tests.harness.workflows import Lab


@pytest.fixture
async def lab(request, tmp_path):
    """On the server, or on embedded ClickHouse for a test that is parametrized so."""
    if getattr(request, "param", "server") == "embedded":
        admin = reader = EmbeddedDatabase(tmp_path / "clickhouse")
    else:
        clickhouse, database = request.getfixturevalue("clickhouse"), request.getfixturevalue("database")
        admin, reader = (
            ServerDatabase.for_data(ClickHouseConfig(**clickhouse.config(database, user)))
            for user in ("admin", "server")
        )
    made = Lab(admin, reader)
    await made.create()
    yield made
    await admin.close()
    await reader.close()
