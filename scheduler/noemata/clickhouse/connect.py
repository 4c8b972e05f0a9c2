"""Chooses where workflows' queries go, and as whom."""

from noemata.clickhouse.database import Database
from noemata.clickhouse.embedded import EmbeddedDatabase
from noemata.clickhouse.server import ServerDatabase
from noemata.config import Config
from noemata.config.fields import revealed
from noemata.config.teams import team_of
from noemata.support.errors import NoemataError, UsageError


class TeamLoginError(NoemataError):
    """A team's user or password cannot be read. It is the fault of that team's runs, and not of the process."""


class TeamDatabases(ServerDatabase):
    """The server's identity, which also holds the login of each team."""

    def __init__(self, config: Config) -> None:
        section = self._section = config.clickhouse
        super().__init__(section, section.username, section.password.get_secret_value(), section.database)
        self._teams = config.teams
        # One whose password was rotated stays, because its queries may still be running.
        self._logins: dict[tuple[str, str, str], ServerDatabase] = {}

    def as_owner_of(self, path: str) -> ServerDatabase:
        """`path` is that of a shared file, or a ref."""
        if (team := team_of(self._teams, path)) is None:
            return self
        try:
            login = revealed(team.username), revealed(team.password or ""), team.database or self._section.database
        except UsageError as error:
            raise TeamLoginError(f"the team {team.name} cannot log in to ClickHouse: {error}") from None
        if not login[0]:
            # ClickHouse would take it for `default`.
            raise TeamLoginError(f"the team {team.name} cannot log in to ClickHouse: its user's name is empty")
        if login not in self._logins:
            self._logins[login] = ServerDatabase(self._section, *login)
        return self._logins[login]

    async def close(self) -> None:
        while self._logins:
            await self._logins.popitem()[1].close()
        await super().close()


def data_database(config: Config) -> Database:
    """Embedded ClickHouse has no users, so there all teams are one."""
    if config.clickhouse.url:
        return TeamDatabases(config)
    return EmbeddedDatabase(config.data_folder / "clickhouse", config.clickhouse.database)


def as_owner_of(database: Database, path: str) -> Database:
    return database.as_owner_of(path) if isinstance(database, TeamDatabases) else database
