"""Checks what stands between a query and a whole, fresh answer: the profile, a proxy, and replicas."""

import re
from collections.abc import Iterable

from noemata.clickhouse import replica_lag
from noemata.clickhouse.database import Database
from noemata.clickhouse.profile import LIMITS
from noemata.clickhouse.reading import select_rows
from noemata.clickhouse.server import ServerDatabase
from noemata.config import Config
from noemata.operating.findings import Finding
from noemata.queries import settings
from noemata.schema.inspection import survey
from noemata.schema.plan import remedy_for_gaps
from noemata.schema.tables import needed_tables
from noemata.sql.quoting import literal, readable
from noemata.support.times import SECOND
from noemata.workspace.plan import QueryStep
from noemata.workspace.workflow import Workflow

# ClickHouse stores a view with the database before each table.
_IN_A_VIEW = re.compile(r"\b(?:FROM|JOIN|TO) (`[^`]+`|\w+)\.(`[^`]+`|\w+)")


async def check_settings(config: Config, data: ServerDatabase) -> list[Finding]:
    """A setting that cannot arrive has failed the first query already."""
    profile, workflows = await data.profile(), config.workflows
    way = "in each statement, because a proxy drops them from the URL" if profile.in_statement else "in the URL"
    findings = [Finding("settings", "ok", f"they reach ClickHouse {way}")]
    wanted = {
        **settings.COMMON,
        **settings.limit_settings(workflows.limits, None),
        "max_execution_time": workflows.timeout // SECOND,
    }
    sent = profile.fitted(wanted)
    for name in sorted(LIMITS & wanted.keys()):
        if (actual := sent.get(name) or profile.settings[name].value) != str(wanted[name]):
            findings.append(Finding("settings", "ok", f"the profile holds {name} at {actual}, not {wanted[name]}"))
    return findings


async def check_servers(config: Config, database: Database) -> list[Finding]:
    tables = needed_tables(config)
    layouts = await survey(database, tables)
    if gaps := [layout for layout in layouts if layout.missing(tables)]:
        message = f"{len(gaps)} of the {len(layouts)} servers at clickhouse.url lack tables of the file store"
        return [Finding("schema", "fault", message, remedy_for_gaps(config.file_store))]
    engines = {found.engine for layout in layouts for found in layout.tables.values()}
    if len(layouts) > 1 and "ReplacingMergeTree" in engines:
        message = f"each of the {len(layouts)} servers at clickhouse.url has a file store of its own"
        return [Finding("schema", "fault", message, remedy_for_gaps(config.file_store))]
    if not config.file_store.cluster and "ReplicatedReplacingMergeTree" in engines:
        message = "the file store is replicated, and writes to it wait for no quorum"
        return [Finding("schema", "warning", message, "set file_store.cluster")]
    return []


async def check_lag(data: ServerDatabase, workflows: Iterable[Workflow]) -> list[Finding]:
    known, user = await data.tables(), readable(data.username)
    read = known.reached_from("\n".join(set(_sql_of(workflows))), data.database or "")
    findings = []
    if hidden := await _hidden_behind(data, [table for table in read if table.engine.endswith("View")]):
        message = f"{user} cannot see {', '.join(hidden)} behind a view, so lag there would go unnoticed"
        fix = "if replicated, run: " + " ".join(f"GRANT SHOW TABLES ON {name} TO {user};" for name in hidden)
        findings.append(Finding("replicas", "warning", message, fix))
    replicated = [f"{table.database}.{table.name}" for table in (*read, *known.found.values()) if table.is_replicated]
    if replicated and not known.sees_lag:
        message = f"{user} cannot see how far behind a replica of {replicated[0]} is, so one may resolve a live alert"
        findings.append(Finding("replicas", "warning", message, f"run: GRANT {replica_lag.GRANT} TO {user};"))
    elif known.can_lag:
        findings.append(Finding("replicas", "ok", "a replica that lags gives no verdict"))
    return findings


def _sql_of(workflows: Iterable[Workflow]) -> Iterable[str]:
    for workflow in workflows:
        for step in workflow.plan.steps:
            if view := step.view:
                yield from (snippet.text for snippet in (view.source, *view.filters, *view.scalars.values()))
            if isinstance(step, QueryStep):
                yield step.query.text


async def _hidden_behind(data: Database, views: Iterable[replica_lag.FoundTable]) -> list[str]:
    named = {
        (database.strip("`"), table.strip("`")): f"{database}.{table}"
        for view in views
        # A materialized view is read from its target, which comes first.
        for database, table in _IN_A_VIEW.findall(view.definition)[: 1 if view.engine != "View" else None]
    }
    if not named:
        return []
    listed = ", ".join(f"({literal(database)}, {literal(table)})" for database, table in named)
    sql = f"SELECT database, name FROM system.tables WHERE (database, name) IN ({listed})"
    visible = await select_rows(data, sql, tuple[str, str])
    return sorted(text for name, text in named.items() if name not in visible)
