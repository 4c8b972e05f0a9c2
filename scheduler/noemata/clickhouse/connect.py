"""Chooses where workflows' queries go."""

from noemata.clickhouse.database import Database
from noemata.clickhouse.embedded import EmbeddedDatabase
from noemata.clickhouse.server import ServerDatabase
from noemata.config import Config


def data_database(config: Config) -> Database:
    if config.clickhouse.url:
        return ServerDatabase.for_data(config.clickhouse)
    return EmbeddedDatabase(config.data_folder / "clickhouse", config.clickhouse.database)
