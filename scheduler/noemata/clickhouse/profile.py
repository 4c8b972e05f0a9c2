"""What a user's profile allows a query to set, and how settings reach the server."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import msgspec

from noemata.clickhouse.database import (
    SETTING_CONSTRAINT_VIOLATION,
    SETTINGS_REFUSED,
    ClickHouseError,
    Settings,
    UnreachableError,
)
from noemata.clickhouse.http import Request
from noemata.clickhouse.replica_lag import MAX_LAG, REFUSE_STALE_SHARDS
from noemata.clickhouse.whole_answers import WHOLE_ANSWERS
from noemata.sql.quoting import literal

# These go with every statement, unless the server does not know one or the profile has locked it.
_DEFAULTS: Settings = {
    **WHOLE_ANSWERS,
    "date_time_input_format": "best_effort",
    "http_write_exception_in_output_format": 0,
    "output_format_json_array_of_rows": 0,
    # They keep a long query's connection from looking idle.
    "send_progress_in_http_headers": 1,
    "http_headers_progress_interval_ms": 120_000,
    # Other replicas would read parts of the table, and only this one's lag is checked.
    "allow_experimental_parallel_reading_from_replicas": 0,
    "max_parallel_replicas": 1,
    # ClickHouse Cloud would leave out the newest rows.
    "ignore_cold_parts_seconds": 0,
}
# Passing one of these fails a query and changes no answer, so the profile's bounds win.
LIMITS = frozenset(
    {"max_bytes_to_read", "max_execution_time", "max_memory_usage", "max_query_size", "max_result_bytes", "max_threads"}
)
# A query does without these, or fails by itself. `replica_lag` insists on its own where they matter.
_DISPENSABLE = frozenset(
    {"allow_suspicious_low_cardinality_types", "cancel_http_readonly_queries_on_client_close", "log_comment"}
    | {"compile_aggregate_expressions", "compile_expressions", MAX_LAG, *REFUSE_STALE_SHARDS}
)
# ClickHouse drops a URL's setting that the user has already. A Distributed table's own value then counts, or that of
# the user as whom it logs in to a shard. A setting in the statement is never dropped.
_FOR_SHARDS = frozenset(name for name in WHOLE_ANSWERS if "_overflow_mode" in name) | {"skip_unavailable_shards"}
# The errors with which the check of settings fails when one has not arrived.
_LOST_IF_ERROR = {
    # QUERY_CACHE_USED_WITH_NONDETERMINISTIC_FUNCTIONS, _SYSTEM_TABLE and _NON_THROW_OVERFLOW_MODE.
    **dict.fromkeys((704, 719, 731), "use_query_cache"),
    # ILLEGAL_TYPE_OF_ARGUMENT.
    43: "aggregate_functions_null_for_empty",
}
# chproxy reads this itself. Without it, it may answer from its cache.
_THROUGH_A_PROXY = {"no_cache": "1"}
_CHECKED: Settings = {"readonly": 2, "max_execution_time": 59}

Post = Callable[[Request], Awaitable[bytes]]
_Row = TypeVar("_Row")


class Setting(NamedTuple):
    value: str
    least: str | None
    most: str | None
    locked: int

    def clamped(self, wanted: float) -> float:
        bounded = min(max(wanted, float(self.least or wanted)), float(self.most or wanted) or wanted)
        return int(bounded) if bounded == int(bounded) else bounded


@dataclass(frozen=True)
class Profile:
    # Those of `_DEFAULTS` that the server knows, and every setting that has a constraint.
    settings: Mapping[str, Setting]
    # A proxy such as chproxy drops settings from the URL, so they go into the statement.
    in_statement: bool = False

    def locks(self, name: str) -> bool:
        return name in self.settings and bool(self.settings[name].locked)

    def fitted(self, wanted: Settings) -> dict[str, str]:
        """Raises for a setting that decides the answer, if the profile has locked it at another value."""
        known = self.settings
        chosen = {name: str(value) for name, value in _DEFAULTS.items() if name in known and not known[name].locked}
        for name, value in wanted.items():
            setting = known.get(name)
            if setting is None:
                chosen[name] = str(value)
            elif not setting.locked:
                chosen[name] = str(setting.clamped(float(value)) if name in LIMITS or name == MAX_LAG else value)
            elif setting.value == str(value):
                # Behind a balancer, another server may not lock it.
                chosen[name] = setting.value
            elif not (name in LIMITS or name in _DISPENSABLE or (name, setting.value) == ("readonly", "1")):
                raise self.refusal(name, value)
        return chosen

    def refusal(self, name: str, wanted: object) -> ClickHouseError:
        return ClickHouseError(
            f"the ClickHouse user's profile locks {name} at {self.settings[name].value}, and a right answer needs "
            f"{wanted}; set it to that in the profile, or let queries change it",
            SETTING_CONSTRAINT_VIOLATION,
        )

    def query(self, sql: str, format: str | None, settings: Mapping[str, str], *, to_shards: bool = False) -> Request:
        sql += f"\nFORMAT {format}" if format else ""
        if self.in_statement:
            if sql.startswith("CREATE TABLE") and " COMMENT " not in sql:
                # Without this between them, 24.8 takes the settings for the engine's.
                sql += " COMMENT ''"
            return Request(sql + _clause(settings), _THROUGH_A_PROXY)
        if to_shards:
            sql += _clause({name: value for name, value in settings.items() if name in _FOR_SHARDS})
        return Request(sql, settings)

    def insert(self, target: str, format: str, data: bytes, settings: Mapping[str, str]) -> Request:
        clause, parameters = (_clause(settings), _THROUGH_A_PROXY) if self.in_statement else ("", settings)
        return Request(f"INSERT INTO {target}{clause} FORMAT {format}", parameters, rows=data)


async def read_profile(post: Post) -> Profile:
    profile = Profile(await _constraints(post))
    if not await _lost(post, profile):
        return profile
    profile = replace(profile, in_statement=True)
    if lost := await _lost(post, profile):
        raise ClickHouseError(
            f"query settings do not reach ClickHouse, in the URL or in the statement: {', '.join(lost)}; set "
            "clickhouse.url to ClickHouse itself, or to a proxy that changes neither",
            SETTING_CONSTRAINT_VIOLATION,
        )
    return profile


async def _constraints(post: Post) -> dict[str, Setting]:
    sql = (
        "SELECT groupArray(name), groupArray((value, min, max, readonly)::Tuple(String, Nullable(String), "
        "Nullable(String), UInt8)) FROM system.settings WHERE readonly OR min IS NOT NULL OR max IS NOT NULL "
        f"OR name IN ({', '.join(map(literal, _DEFAULTS))}) FORMAT JSONCompactEachRow"
    )
    try:
        needed = dict.fromkeys(("offset", "use_query_cache", "aggregate_functions_null_for_empty"), "0")
        reply = await post(Request(sql + _clause(needed), {}))
    except ClickHouseError as error:
        # The profile locks one of them at a value that leaves no query an answer.
        if error.code not in SETTINGS_REFUSED:
            raise
        raise ClickHouseError(f"{error}; set it to 0 in the user's profile", error.code) from None
    names, settings = _decoded(reply, tuple[list[str], list[Setting]])
    return dict(zip(names, settings, strict=True))


async def _lost(post: Post, profile: Profile) -> list[str]:
    """The settings that a query was sent with, and did not run with."""
    sent = profile.fitted({name: value for name, value in _CHECKED.items() if not profile.locks(name)})
    checked = {name: value for name, value in sent.items() if name in WHOLE_ANSWERS or name in _CHECKED}
    if not checked:
        return []
    differs = " OR ".join(f"(name = '{name}' AND value != {literal(value)})" for name, value in checked.items())
    sql = f"SELECT groupArray(name) FROM system.settings WHERE {differs}"
    try:
        reply = await post(profile.query(sql, "JSONCompactEachRow", sent))
    except ClickHouseError as error:
        if error.code not in _LOST_IF_ERROR:
            raise
        return [_LOST_IF_ERROR[error.code]]
    return _decoded(reply, tuple[list[str]])[0] if reply else ["offset"]


def _decoded(reply: bytes, row_type: type[_Row]) -> _Row:
    try:
        return msgspec.json.decode(reply, type=row_type)
    except msgspec.DecodeError as error:
        raise UnreachableError(f"what answered is not ClickHouse, and may be a proxy's error page: {error}") from None


def _clause(settings: Mapping[str, str]) -> str:
    listed = ", ".join(f"{name} = {value if value.isdecimal() else literal(value)}" for name, value in settings.items())
    return f"\nSETTINGS {listed}" if listed else ""
