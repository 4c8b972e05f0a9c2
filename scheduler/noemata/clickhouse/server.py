"""A ClickHouse server, or several behind one URL."""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import msgspec
from cachetools import TTLCache

from noemata.clickhouse import replica_lag
from noemata.clickhouse.database import (
    ACCESS_DENIED,
    LOGIN_REFUSED,
    NO_SETTINGS,
    SETTINGS_REFUSED,
    TABLE_IS_READ_ONLY,
    UNKNOWN_DATABASE,
    UNKNOWN_TABLE,
    ClickHouseError,
    ExternalTable,
    Settings,
    UnreachableError,
)
from noemata.clickhouse.http import HttpInterface, Request
from noemata.clickhouse.profile import Profile, read_profile
from noemata.clickhouse.replica_lag import MAX_LAG, FoundTable, ReplicaLagError, Tables
from noemata.config.model import ClickHouseConfig
from noemata.sql.quoting import identifier, readable
from noemata.support.errors import UsageError
from noemata.support.renewed import Renewed

log = logging.getLogger(__name__)

# How long what is known of the profile and the tables is used.
RENEW_SECONDS = 60
# With one bad replica of three and a balancer that chooses at random, one query in 60,000 meets it every time.
ATTEMPTS = 10
# Each pause is longer by this, which gives a replica a second in all to catch up.
LAG_PAUSE_SECONDS = 0.03
# An error that every attempt has met is not the fault of one replica, and for so long gets a single attempt.
EVERYWHERE_SECONDS = 10
# So many first looks at the tables, because an empty replica would make a cluster seem a single server.
FIRST_LOOKS = 3
# The statement has not run, and a replica that is not empty or cut off from Keeper would run it.
_OF_ONE_REPLICA = frozenset({UNKNOWN_TABLE, UNKNOWN_DATABASE, TABLE_IS_READ_ONLY})
_SELECT = re.compile(r"[\s(]*(SELECT|WITH)\b", re.IGNORECASE)


class ServerDatabase:
    """Connects at first use, and again after a failure, so it can be made while ClickHouse is down."""

    def __init__(self, config: ClickHouseConfig, username: str, password: str, database: str | None) -> None:
        if config.url is None:
            raise UsageError("this needs a ClickHouse server; set clickhouse.url")
        self.url = config.url
        self.username = username
        self.database = database
        self._http = HttpInterface(config.url, username, password, config)
        self._profile = Renewed(self._read_profile, RENEW_SECONDS)
        self._tables = Renewed(self._read_tables, RENEW_SECONDS)
        self._everywhere: TTLCache[object, bool] = TTLCache(1000, EVERYWHERE_SECONDS)
        self._logged_in = self._warned_of_grant = False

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
        must_be_fresh = MAX_LAG in settings and bool(_SELECT.match(sql))
        if must_be_fresh:
            sql = await self._guarded(sql, settings)

        def request(profile: Profile) -> Request:
            # It can have no SETTINGS clause.
            bare = profile.in_statement and sql.startswith("SYSTEM ")
            made = profile.query(sql, format, {} if bare else profile.fitted(settings), to_shards=must_be_fresh)
            return replace(made, parameters=self._in_database(made), tables=tables)

        return await self._send(request, settings)

    async def insert(
        self, table: str, columns: Sequence[str], data: bytes, *, format: str, settings: Settings = NO_SETTINGS
    ) -> None:
        target = f"{table} ({', '.join(map(identifier, columns))})" if columns else table

        def request(profile: Profile) -> Request:
            made = profile.insert(target, format, data, profile.fitted(settings))
            return replace(made, parameters=self._in_database(made))

        await self._send(request, settings)

    async def close(self) -> None:
        await self._http.close()

    async def profile(self) -> Profile:
        return await self._profile.get()

    async def tables(self) -> Tables:
        return await self._tables.get()

    def _in_database(self, request: Request) -> dict[str, str]:
        return {**request.parameters, **({"database": self.database} if self.database else {})}

    async def _send(self, request: Callable[[Profile], Request], settings: Settings) -> bytes:
        profile = await self.profile()
        try:
            return await self._post(request(profile), settings)
        except ClickHouseError as error:
            # Someone may have just changed the constraints.
            if error.code not in SETTINGS_REFUSED or (renewed := await self._profile.renew(after=1)) == profile:
                raise
        return await self._post(request(renewed), settings)

    async def _post(self, request: Request, settings: Settings = NO_SETTINGS) -> bytes:
        """Tries again after an error that may be one replica's own, since a balancer may then choose another."""
        attempt = 0
        while True:
            attempt += 1
            try:
                output = await self._http.post(request, new_connection=attempt > 1)
            except ClickHouseError as answer:
                error = replica_lag.explained(answer, settings)
                kind = re.sub(r"\d+s behind", "", str(error))
                if not self._may_be_one_replicas(error) or kind in self._everywhere:
                    raise error from None
                if attempt == ATTEMPTS:
                    self._everywhere[kind] = True
                    raise error from None
                if isinstance(error, ReplicaLagError):
                    await asyncio.sleep(LAG_PAUSE_SECONDS * (attempt - 1))
            else:
                self._logged_in = True
                return output

    def _may_be_one_replicas(self, error: ClickHouseError) -> bool:
        lacks_the_user = self._logged_in and error.code in LOGIN_REFUSED
        return isinstance(error, ReplicaLagError) or error.code in _OF_ONE_REPLICA or lacks_the_user

    async def _guarded(self, sql: str, settings: Settings) -> str:
        # A table that is newer than the list cannot have fallen that far behind yet.
        known = await self._tables.get(max_age=int(settings[MAX_LAG]))
        read = known.read_by(sql, self.database or "")
        if any(table.engine == "Distributed" for table in read):
            profile = await self.profile()
            for name in (MAX_LAG, *replica_lag.REFUSE_STALE_SHARDS):
                if profile.locks(name) and not _is_as_strict(name, profile.settings[name].value, settings[name]):
                    raise profile.refusal(name, settings[name])
        if not (replicated := [table for table in read if table.is_replicated]):
            return sql
        if known.sees_lag:
            return replica_lag.guarded(sql, replicated, int(settings[MAX_LAG]))
        if not self._warned_of_grant:
            self._warned_of_grant = True
            hint = f"a lagging replica can resolve alerts; run: GRANT {replica_lag.GRANT} TO {readable(self.username)}"
            log.warning("replica_lag.unknown", extra={"hint": hint})
        return sql

    async def _read_profile(self, before: Profile | None) -> Profile:
        profile = await read_profile(self._post)
        if profile.in_statement and not (before and before.in_statement):
            log.info("clickhouse.settings_in_statement", extra={"hint": "a proxy drops settings from the URL"})
        return profile

    async def _read_tables(self, before: Tables | None) -> Tables:
        """A table stays known when one answer lacks it, because that may come from an empty replica."""
        profile = await self.profile()
        request = profile.query(replica_lag.TABLES, "JSONCompactEachRow", profile.fitted(NO_SETTINGS))
        found = dict(before.found) if before else {}
        for reply in await asyncio.gather(*(self._post(request) for _ in range(1 if before else FIRST_LOOKS))):
            try:
                [listed] = msgspec.json.decode(reply.decode(errors="replace"), type=tuple[list[FoundTable]])
            except msgspec.DecodeError as error:
                raise UnreachableError(f"cannot read ClickHouse's list of tables: {error}") from None
            found |= {(table.database, table.name): table for table in listed}
        if not any(table.is_replicated for table in found.values()):
            return Tables(found)
        try:
            await self._post(profile.query(replica_lag.GRANT_CHECK, None, profile.fitted(NO_SETTINGS)))
        except ClickHouseError as error:
            if error.code != ACCESS_DENIED:
                raise
            return Tables(found)
        return Tables(found, sees_lag=True)


def _is_as_strict(name: str, locked_at: str, wanted: object) -> bool:
    return 0 < int(locked_at) <= int(str(wanted)) if name == MAX_LAG else locked_at == str(wanted)
