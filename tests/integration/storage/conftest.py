import pytest

from noemata.app.backends import open_backends
from noemata.schema.upgrade import upgrade_schema


@pytest.fixture
def remote(workspace, clickhouse, zookeeper, store_database):
    """Configures the workspace for a store in ClickHouse with Keeper, with sections replaced or extended."""

    def configure(**changes):
        config = {
            "fs": "remote",
            "clickhouse": clickhouse.config(),
            "file_store": {"database": store_database},
            "keeper": {"hosts": [zookeeper.address]},
        }
        for name, change in changes.items():
            config[name] = config.get(name, {}) | change if isinstance(change, dict) else change
        return workspace.configure(**config).config

    return configure


@pytest.fixture
async def backends(remote):
    await upgrade_schema(remote())
    async with open_backends(remote()) as opened:
        yield opened
