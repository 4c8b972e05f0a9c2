"""What an evaluation reads through."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from noemata.clickhouse.database import ExternalTable
from noemata.config.model import Limits
from noemata.queries.freshness import Freshness
from noemata.sql.quoting import identifier
from noemata.sql.scan import Groups, Read
from noemata.sql.values import EXACT, converter
from noemata.support.times import Millis


@dataclass(slots=True)
class Usage:
    queries: int = 0
    # A shared query's time is divided among its members.
    query_seconds: float = 0.0
    rows: int = 0
    # Time spent waiting for a slot or for ClickHouse to come back, which the budget does not count.
    waited_seconds: float = 0.0
    window_start: Millis | None = None

    def add(self, other: "Usage") -> None:
        self.queries += other.queries
        self.query_seconds += other.query_seconds
        self.rows += other.rows
        if other.window_start is not None:
            self.reach_back(other.window_start)

    def reach_back(self, start: Millis) -> None:
        self.window_start = start if self.window_start is None else min(self.window_start, start)


@dataclass(slots=True)
class Caller:
    # A ref, or a frame's path. In a team's folder, it makes the query run as that team's user.
    ref: str
    limits: Limits | None
    # On the event loop's clock. It moves later by the time that a query waits.
    deadline: float
    usage: Usage
    team: str | None = None
    # Of the step that is running.
    freshness: Freshness = field(default_factory=Freshness)

    def waited(self, seconds: float) -> None:
        self.deadline += seconds
        self.usage.waited_seconds += seconds


class Rows(msgspec.Struct, frozen=True):
    """A step's rows. Workflow state holds them too, so this is a stored format."""

    names: Sequence[str]
    types: Sequence[str]
    # An array of rows, for events and for people. As Python objects they would take several times the memory.
    json: msgspec.Raw = msgspec.field(name="values")
    # What goes back to ClickHouse. In RowBinary every type survives exactly.
    data: bytes
    format: str = "RowBinary"
    # None in rows that the first release stored.
    count: int | None = None

    @property
    def values(self) -> list[list[Any]]:
        """Decoded at each call."""
        return msgspec.json.decode(self.json, type=list[list[Any]])

    def records(self) -> Iterator[dict[str, Any]]:
        """Each row by column name, as its types say that it is."""
        converters = [converter(kind) for kind in self.types]
        for row in EXACT.decode(self.json) if "Decimal" in "".join(self.types) else self.values:
            cells = zip(self.names, converters, row, strict=True)
            yield {name: convert(item) if convert else item for name, convert, item in cells}

    def as_table(self, name: str) -> ExternalTable:
        columns = (f"{identifier(column)} {kind}" for column, kind in zip(self.names, self.types, strict=True))
        return ExternalTable(name, ", ".join(columns), self.format, self.data)


class Queries(Protocol):
    """Both raise NoemataError, and add what they cost to the caller's usage."""

    async def read(self, read: Read, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Groups:
        """A detector's query."""

    async def select(self, sql: str, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Rows:
        """A step's query."""


class SharingQueries(Queries, Protocol):
    async def read_together(
        self, reads: Sequence[Read], callers: Sequence[Caller], deadline: float
    ) -> Sequence[Groups | None]:
        """One query for reads that `shared_read.batches` put together. None is for one that must read alone."""
