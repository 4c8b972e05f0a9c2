"""Whether a frame's window lets ClickHouse skip any of a table."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from noemata.queries.ports import Caller, Usage
from noemata.queries.runner import QueryRunner
from noemata.sql.render import step_sql
from noemata.sql.snippets import TIME_NAMES, Snippet, query
from noemata.sql.view import View
from noemata.support import times

_ROWS = query("SELECT 1 FROM view")
# In 2001, before any row.
_LONG_AGO = 10**12


class _Index(msgspec.Struct, frozen=True):
    kind: str = msgspec.field(name="Type")
    condition: str = msgspec.field(name="Condition", default="")
    before: int = msgspec.field(name="Initial Granules", default=0)
    after: int = msgspec.field(name="Selected Granules", default=0)


class _Node(msgspec.Struct, frozen=True):
    indexes: list[_Index] = msgspec.field(name="Indexes", default=[])
    children: list["_Node"] = msgspec.field(name="Plans", default=[])

    def uses(self) -> Iterator[object]:
        """What each key is asked for. A skip index shows only whether it skipped."""
        for index in self.indexes:
            if index.kind != "Statistics":
                yield index.after < index.before if index.kind == "Skip" else index.condition
        for child in self.children:
            yield from child.uses()


def window_of(view: View) -> View | None:
    """The view with only what applies the window. None if nothing in the frame does."""

    def uses_window(snippet: Snippet) -> bool:
        return any(TIME_NAMES & each.names for each in (snippet, *view.scalars_in([snippet]).values()))

    filters = tuple(filter(uses_window, view.filters))
    if not (view.scope or filters or TIME_NAMES & view.source.names):
        return None
    scalars = view.scalars_in([*filters, *filter(None, [view.scope])])
    if any(each.unbound for each in (view.source, *filters, *scalars.values())):
        return None
    return replace(view, filters=filters, scalars=scalars)


async def prunes_nothing(runner: QueryRunner, view: View, reader: str) -> bool:
    """True when two windows use the table's indexes alike, which shows while the table is still small.

    A source that shows no index, such as a Memory table or an empty one, gives False.
    """
    narrow = await _index_uses(runner, view, reader, _LONG_AGO + times.DAY)
    return bool(narrow) and narrow == await _index_uses(runner, view, reader, times.now() + times.DAY)


async def _index_uses(runner: QueryRunner, view: View, reader: str, end: times.Millis) -> list[object]:
    sql = f"EXPLAIN json = 1, indexes = 1 {step_sql(_ROWS, view, _LONG_AGO, end)}"
    async with runner.slots:
        deadline = asyncio.get_running_loop().time() + runner.config.timeout / times.SECOND
        plan = await runner.executor.send(sql, "TSVRaw", [Caller(reader, None, deadline, Usage())], deadline)
    return list(msgspec.json.decode(plan, type=tuple[dict[str, _Node]])[0]["Plan"].uses())
