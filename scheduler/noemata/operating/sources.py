"""Checks the tables that workflows read."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from noemata.clickhouse.connect import TeamLoginError
from noemata.clickhouse.database import (
    ACCESS_DENIED,
    LOGIN_REFUSED,
    UNKNOWN_DATABASE,
    UNKNOWN_TABLE,
    ClickHouseError,
    NotFreshError,
)
from noemata.config import Config
from noemata.config.fields import revealed
from noemata.config.teams import TeamConfig, team_of
from noemata.operating.findings import Finding
from noemata.operating.pruning import prunes_nothing, window_of
from noemata.queries.ports import Caller, Rows, Usage
from noemata.queries.runner import QueryRunner
from noemata.sql.json_columns import as_paths, is_json
from noemata.sql.quoting import literal, readable
from noemata.sql.render import compile_sql, step_sql
from noemata.sql.snippets import Snippet, expression, query
from noemata.sql.tokens import tokenize
from noemata.sql.view import View, source_column
from noemata.support import times
from noemata.support.errors import NoemataError
from noemata.workspace.frames import Frame
from noemata.workspace.plan import DetectorStep, QueryStep
from noemata.workspace.teams import Teams
from noemata.workspace.workflow import Workflow

CHECK = "data"
RECENT = times.DAY
MAX_NAMED = 3
_ANY_ROW = query("SELECT 1 FROM view LIMIT 1")


async def select(runner: QueryRunner, sql: str, reader: str = "doctor") -> Rows:
    """With the settings and the limits of a workflow's query. `reader` is as a `Caller`'s ref."""
    deadline = asyncio.get_running_loop().time() + runner.config.timeout / times.SECOND
    return await runner.select(sql, Caller(reader, None, deadline, Usage()))


@dataclass(frozen=True, slots=True)
class _Use:
    """A frame's view, with the SQL that a step adds to it."""

    frame: str
    view: View
    # A ref or a path, which decides as whom it is read.
    reader: str
    sql: Sequence[Snippet] = ()


async def check_sources(
    config: Config, runner: QueryRunner, workflows: Iterable[Workflow], frames: Iterable[Frame]
) -> list[Finding]:
    """A table that no workflow reads need not exist, but its frames get the other checks."""
    uses, teams = list(_uses(workflows)), Teams.of(config)
    sources: dict[object, _Use] = {}
    for use in uses:
        sources.setdefault((use.view.source, use.view.timestamp, teams.folder_of(use.reader)), use)
    findings = await asyncio.gather(*(_check_source(config, runner, use) for use in sources.values()))
    uses += (
        _Use(each.path, view, each.path) for each in frames for view in each.views.values() if not view.source.unbound
    )
    by_source: dict[object, list[_Use]] = {}
    for use in uses:
        by_source.setdefault((use.view.source, teams.folder_of(use.reader)), []).append(use)
    layouts = await asyncio.gather(*(_check_layout(runner, each) for each in by_source.values()))
    return [*findings, *(finding for found in layouts for finding in found)]


def _uses(workflows: Iterable[Workflow]) -> Iterator[_Use]:
    for workflow in workflows:
        frame = workflow.plan.frame
        for step in workflow.plan.steps:
            if frame and step.view and step.view in frame.views.values() and not step.view.source.unbound:
                sql: Sequence[Snippet] = [step.query] if isinstance(step, QueryStep) else []
                if isinstance(step, DetectorStep):
                    scan = step.detector.scan
                    sql = [*scan.filters, *scan.groups, *scan.values, *(Snippet(each.text) for each in scan.equalities)]
                yield _Use(frame.path, step.view, workflow.ref, sql)


async def _check_layout(runner: QueryRunner, uses: Sequence[_Use]) -> list[Finding]:
    """Of one source. One that cannot be read has its own finding."""
    findings: list[Finding] = []
    with suppress(NoemataError):
        columns = await _columns(runner, uses[0].view, uses[0].reader)
        findings += await _json_faults(runner, uses, [name for name, kind, _ in columns if is_json(kind)])
        keyed = [name for name, kind, in_key in columns if in_key and "DateTime" in kind]
        windows: dict[object, tuple[View, dict[str, None]]] = {}
        for use in uses:
            if view := window_of(use.view):
                _, frames = windows.setdefault((view.scope, view.filters, *view.scalars.items()), (view, {}))
                frames[use.frame] = None
        for view, frames in windows.values():
            if await prunes_nothing(runner, view, uses[0].reader):
                findings.append(_unpruned(view, list(frames), keyed))
    return findings


async def _columns(runner: QueryRunner, view: View, reader: str) -> Sequence[Sequence[Any]]:
    """Each one's name, its type, and whether a key has it. A query's are unknown."""
    if not _is_table(view):
        return []
    *database, table = (literal(token.name) for token in tokenize(view.source.text) if token.name)
    sql = (
        "SELECT name, type, is_in_partition_key OR is_in_primary_key FROM system.columns "
        f"WHERE database = {database[0] if database else 'currentDatabase()'} AND table = {table} ORDER BY position"
    )
    return (await select(runner, sql, reader)).values


async def _json_faults(runner: QueryRunner, uses: Sequence[_Use], columns: Sequence[str]) -> list[Finding]:
    lookups: dict[str, tuple[str, str]] = {}
    for use in uses if columns else ():
        hidden = use.view.scalars
        for snippet in (*use.view.filters, *hidden.values(), *use.sql):
            for lookup, path in as_paths(snippet.text, set(columns) - hidden.keys()).items():
                lookups.setdefault(lookup, (path, use.frame))
    bare, findings = View(uses[0].view.source), []
    for lookup, (path, frame) in lookups.items():
        try:
            await select(runner, compile_sql(bare, expression(lookup), times.now()), uses[0].reader)
        except ClickHouseError:
            message = f"{_name(bare, frame)} holds its attributes as JSON, so {lookup} fails"
            findings.append(Finding(CHECK, "fault", message, f"write {path}, in {frame} or its workflows"))
    return findings


def _unpruned(view: View, frames: Sequence[str], keyed: Sequence[str]) -> Finding:
    where = ", ".join(frames[:MAX_NAMED]) + (f" and {len(frames) - MAX_NAMED:,} more" * (len(frames) > MAX_NAMED))
    source = _name(view, frames[0]) if _is_table(view) else "its query's table"
    message = f"the window of {where} prunes nothing, so every run reads all of {source}"
    if keyed and view.scope and view.scope != source_column(keyed[0]):
        return Finding(CHECK, "warning", message, f'set "timestamp" to "{keyed[0]}", which is in the table\'s key')
    fix = (
        "compare a column of the table's partition or sorting key with _time_start and _time_end, "
        'in "where" or in the query; or give the table such a key'
    )
    return Finding(CHECK, "warning", message, fix)


def _is_table(view: View) -> bool:
    return not view.source.text.startswith("(")


def _name(view: View, frame: str) -> str:
    return view.source.text.replace("`", "") if _is_table(view) else f"the query in {frame}"


async def _check_source(config: Config, runner: QueryRunner, use: _Use) -> Finding:
    frame, view, team = use.frame, use.view, team_of(config.teams, use.reader)
    name = _name(view, frame) + (f", for the team {team.name}" if team else "")
    now = times.now()
    # Without the frame's filters: that no row was an error today says nothing of the table.
    unfiltered = replace(view, filters=(), auto_scope=True)
    try:
        rows = await select(runner, step_sql(_ANY_ROW, unfiltered, now - RECENT, now), use.reader)
    except NoemataError as error:
        return Finding(CHECK, "fault", f"{name}: {error}", _source_fix(config, team, error, frame))
    if rows.values or view.timestamp is None:
        return Finding(CHECK, "ok", f"{name} can be read{', and has recent rows' if view.timestamp else ''}")
    fix = f'see whether its collector runs, and whether "timestamp" is right in {frame}'
    return Finding(CHECK, "warning", f"{name} has no row in the last {times.format_duration(RECENT)}", fix)


def _source_fix(config: Config, team: TeamConfig | None, error: NoemataError, frame: str) -> str:
    code = error.code if isinstance(error, ClickHouseError) else None
    if team and (isinstance(error, TeamLoginError) or code in LOGIN_REFUSED):
        return f"correct the username and the password of the team {team.name}"
    if isinstance(error, NotFreshError):
        return "see system.replicas and system.replication_queue on each server"
    if code in (UNKNOWN_TABLE, UNKNOWN_DATABASE):
        return f"create the table, or correct its name in {frame}, or clickhouse.database"
    if code == ACCESS_DENIED and (table := re.search(r"\bON ((?:`[^`]+`|\w+)\.(?:`[^`]+`|\w+))", str(error))):
        user = revealed(team.username) if team else config.clickhouse.username
        return f"run: GRANT SELECT ON {table[1]} TO {readable(user)};"
    return f"correct {frame}; `noemata validate --online` names the field"
