import uuid

import pytest

from tests.harness.clickhouse import ClickHouse
from tests.harness.zookeeper import ZooKeeper


@pytest.fixture(scope="session")
def zookeeper(tmp_path_factory):
    with ZooKeeper(tmp_path_factory.mktemp("zookeeper")) as server:
        yield server


@pytest.fixture(scope="session")
def clickhouse(tmp_path_factory, zookeeper):
    """Shared by the whole run: a test that stops a server starts its own."""
    with ClickHouse(tmp_path_factory.mktemp("clickhouse"), zookeeper) as server:
        yield server


@pytest.fixture
def database(clickhouse):
    """The name of an empty database for data."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    clickhouse.sql(f"CREATE DATABASE {name}")
    yield name
    clickhouse.sql(f"DROP DATABASE IF EXISTS {name} SYNC")


@pytest.fixture
def store_database(clickhouse):
    """A name for a file store's database, which does not exist yet."""
    name = f"test_store_{uuid.uuid4().hex[:12]}"
    yield name
    clickhouse.sql(f"DROP DATABASE IF EXISTS {name} SYNC")
