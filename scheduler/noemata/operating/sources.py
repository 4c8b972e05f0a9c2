"""Checks the tables that workflows read."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import replace

from noemata.clickhouse.database import ACCESS_DENIED, UNKNOWN_DATABASE, UNKNOWN_TABLE, ClickHouseError
from noemata.config import Config
from noemata.operating.findings import Finding
from noemata.queries.ports import Caller, Rows, Usage
from noemata.queries.runner import QueryRunner
from noemata.sql.quoting import readable
from noemata.sql.render import step_sql
from noemata.sql.snippets import query
from noemata.sql.view import View
from noemata.support import times
from noemata.support.errors import NoemataError
from noemata.workspace.workflow import Workflow

CHECK = "data"
RECENT = times.DAY
_ANY_ROW = query("SELECT 1 FROM view LIMIT 1")


async def select(runner: QueryRunner, sql: str) -> Rows:
    """With the settings and the limits of a workflow's query."""
    deadline = asyncio.get_running_loop().time() + runner.config.timeout / times.SECOND
    return await runner.select(sql, Caller("doctor", None, deadline, Usage()))


async def check_sources(config: Config, runner: QueryRunner, workflows: Iterable[Workflow]) -> list[Finding]:
    sources: dict[object, tuple[str, View]] = {}
    for workflow in workflows:
        frame = workflow.plan.frame
        for step in workflow.plan.steps:
            if frame and step.view and step.view in frame.views.values() and not step.view.source.unbound:
                sources.setdefault((step.view.source, step.view.timestamp), (frame.path, step.view))
    checks = [_check_source(config, runner, path, view) for path, view in sources.values()]
    return await asyncio.gather(*checks)


async def _check_source(config: Config, runner: QueryRunner, frame: str, view: View) -> Finding:
    is_table = not view.source.text.startswith("(")
    name = view.source.text.replace("`", "") if is_table else f"the query in {frame}"
    now = times.now()
    # Without the frame's filters: that no row was an error today says nothing of the table.
    unfiltered = replace(view, filters=(), auto_scope=True)
    try:
        rows = await select(runner, step_sql(_ANY_ROW, unfiltered, now - RECENT, now))
    except NoemataError as error:
        return Finding(CHECK, "fault", f"{name}: {error}", _source_fix(config, error, frame))
    if rows.values or view.timestamp is None:
        return Finding(CHECK, "ok", f"{name} can be read{', and has recent rows' if view.timestamp else ''}")
    fix = f'see whether its collector runs, and whether "timestamp" is right in {frame}'
    return Finding(CHECK, "warning", f"{name} has no row in the last {times.format_duration(RECENT)}", fix)


def _source_fix(config: Config, error: NoemataError, frame: str) -> str:
    code = error.code if isinstance(error, ClickHouseError) else None
    if code in (UNKNOWN_TABLE, UNKNOWN_DATABASE):
        return f"create the table, or correct its name in {frame}, or clickhouse.database"
    if code == ACCESS_DENIED and (table := re.search(r"\bON ((?:`[^`]+`|\w+)\.(?:`[^`]+`|\w+))", str(error))):
        return f"run: GRANT SELECT ON {table[1]} TO {readable(config.clickhouse.username)};"
    return f"correct {frame}; `noemata validate --online` names the field"
