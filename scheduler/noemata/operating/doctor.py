"""Checks everything that an alert depends on, from the config to its destination. It sends no event."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import suppress
from typing import TypeVar

from noemata.app.backends import Backends, open_backends
from noemata.clickhouse.connect import TeamDatabases, TeamLoginError, data_database
from noemata.clickhouse.database import Database, UnreachableError
from noemata.clickhouse.server import ServerDatabase
from noemata.config import Config
from noemata.coordination.sql import SqlCoordinator
from noemata.delivery.destinations.probe import probe
from noemata.operating.connection import check_lag, check_servers, check_settings
from noemata.operating.findings import Finding, connection_fix, fault, self_explained
from noemata.operating.sources import check_sources, select
from noemata.queries.runner import QueryRunner
from noemata.scheduling.definitions import Listing
from noemata.scheduling.operations import WorkflowStatus
from noemata.schema.inspection import inspect
from noemata.schema.report import MissingGrantError
from noemata.schema.tables import coordination_table, needed_tables
from noemata.schema.upgrade import check_schema
from noemata.support import times
from noemata.support.errors import NoemataError, SchemaOutdatedError, UsageError
from noemata.workspace.draft import read_draft
from noemata.workspace.teams import Teams, catalog_of
from noemata.workspace.workflow import Workflow

PATIENCE_SECONDS = 20
# A third of the default `schedule.delay`.
MAX_CLOCK_SKEW = 10 * times.SECOND
MAX_LISTED = 10
_Result = TypeVar("_Result")

_DESTINATION_FIXES = {
    "alertmanager": "start Alertmanager, or correct urls, ca_file and the credentials",
    "webhook": "start the receiver, or correct url, ca_file and the secrets",
    "otlp": "start the collector, or correct endpoint (OTLP over HTTP, usually port 4318) and the credentials",
    "clickhouse": "create it in the OpenTelemetry exporter's log layout and grant INSERT on it, or correct table",
}


async def diagnose(config: Config) -> AsyncIterator[Finding]:
    """A check whose prerequisite failed is skipped, so that one cause is one fault."""
    data = data_database(config)
    try:
        async with open_backends(config) as backends:
            for check in _Doctor(config, backends, data).checks:
                for finding in await check():
                    yield finding
    finally:
        await data.close()


async def has_keeper_table(config: Config, database: Database) -> bool:
    """A scheduler without Keeper would run again what that deployment's own schedulers run."""
    table = coordination_table(config)
    return (await inspect(database, [table])).of(table) is not None


async def _patiently(work: Awaitable[_Result]) -> _Result:
    try:
        return await asyncio.wait_for(work, PATIENCE_SECONDS)
    except TimeoutError:
        raise UnreachableError(f"no answer came within {PATIENCE_SECONDS}s") from None


async def _or_fault(check: str, work: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await _patiently(work)
    except NoemataError as error:
        return [self_explained(check, error, "run `noemata doctor` again")]


class _Doctor:
    def __init__(self, config: Config, backends: Backends, data: Database) -> None:
        self._config, self._backends, self._data = config, backends, data
        self._runner = QueryRunner(data, config.workflows, config.metrics)
        self._connected = self._schema_matches = self._coordinated = False
        self._listing = Listing()
        self.checks = (
            self._settings,
            self._clickhouse,
            self._schema,
            self._coordination,
            self._workflows,
            self._sources,
            self._destinations,
        )

    async def _settings(self) -> list[Finding]:
        config = self._config
        try:
            config.require_schedulable()
        except NoemataError as error:
            return [self_explained("config", error, "correct the config")]
        if not config.workflows.enabled:
            fix = "unless other servers run the workflows: `noemata config --schedule`"
            return [Finding("config", "warning", "workflows.enabled is false, so this instance runs nothing", fix)]
        return [Finding("config", "ok", f'fs is "{config.fs}", and the selection is "{config.selection}"')]

    async def _clickhouse(self) -> list[Finding]:
        section, before = self._config.clickhouse, times.now()
        try:
            rows = await _patiently(select(self._runner, "SELECT version(), toUnixTimestamp64Milli(now64())"))
        except NoemataError as error:
            return [fault("clickhouse", error, connection_fix(self._config, error))]
        self._connected = True
        [(version, clock)] = rows.values
        where = f"at {section.url}, as {section.username}" if section.url else "embedded"
        findings = [Finding("clickhouse", "ok", f"{version}, {where}, in the database {section.database}")]
        if (skew := max(before - clock, clock - times.now())) > MAX_CLOCK_SKEW:
            message = f"its clock and this machine's differ by {times.format_duration(skew - skew % times.SECOND)}"
            findings.append(Finding("clickhouse", "warning", message, "run NTP on both, or windows will miss rows"))
        if isinstance(self._data, ServerDatabase):
            findings += await _or_fault("settings", check_settings(self._config, self._data))
        return findings

    async def _schema(self) -> list[Finding]:
        if not needed_tables(self._config):
            self._schema_matches = True
            return [Finding("schema", "ok", 'fs is "local", so no table is needed')]
        if not self._connected:
            return [_skipped(check, "ClickHouse") for check in ("grants", "schema")]
        try:
            await _patiently(self._backends.require_schema())
        except MissingGrantError as error:
            return [self_explained("grants", error, "grant it"), _skipped("schema", "the grants")]
        except SchemaOutdatedError as error:
            return [self_explained("schema", error, "run `noemata schema upgrade`"), *await self._upgrade()]
        except NoemataError as error:
            return [self_explained("schema", error, "run `noemata schema check`")]
        self._schema_matches = True
        assert self._backends.database
        gaps = await _or_fault("schema", check_servers(self._config, self._backends.database))
        return [
            Finding("grants", "ok", f"{self._config.clickhouse.username} can use {self._config.file_store.database}"),
            *(gaps or [Finding("schema", "ok", "it matches this binary and config")]),
        ]

    async def _upgrade(self) -> list[Finding]:
        """The admin identity is tried only now, because a server rightly runs without it."""
        try:
            await _patiently(check_schema(self._config))
        except NoemataError as error:
            if isinstance(error, UsageError):
                return [self_explained("schema", error, "correct the config")]
            fix = "set clickhouse.admin_username and NOEMATA_CLICKHOUSE__ADMIN_PASSWORD"
            if isinstance(error, MissingGrantError):
                return [self_explained("grants", error, fix)]
            return [Finding("grants", "fault", f"the upgrade cannot run: {error}", fix)]
        return []

    async def _coordination(self) -> list[Finding]:
        config = self._config
        if config.keeper is None:
            folder = config.data_folder if config.data_folder.exists() else config.workspace
            if not os.access(folder, os.W_OK):
                return [Finding("keeper", "fault", f"{folder} is not writable", "let this user write to it")]
            self._coordinated = True
            if config.fs == "remote" and self._schema_matches and await has_keeper_table(config, self._data):
                message = "none is configured, but this namespace has a coordination table, which is not being read"
                return [Finding("keeper", "warning", message, "`noemata config --keeper HOST:PORT`, or `--keeper sql`")]
            return [
                Finding(
                    "keeper", "ok", f"none is configured, so one scheduler keeps its records in {config.data_folder}"
                )
            ]
        if isinstance(self._backends.coordinator, SqlCoordinator):
            return [await self._sql_coordination(self._backends.coordinator)]
        try:
            await _patiently(self._backends.coordinator.keys(""))
        except NoemataError as error:
            if isinstance(error, SchemaOutdatedError) and not self._schema_matches:
                return [Finding("keeper", "skipped", "it answers, but its table needs the schema")]
            return [self_explained("keeper", error, "start Keeper, or correct keeper.hosts")]
        self._coordinated = True
        return [Finding("keeper", "ok", f"{', '.join(config.keeper.hosts)} holds the coordination table")]

    async def _sql_coordination(self, coordinator: SqlCoordinator) -> Finding:
        if not self._schema_matches:
            return _skipped("keeper", "the schema" if self._connected else "ClickHouse")
        try:
            await _patiently(coordinator.prove())
        except NoemataError as error:
            return self_explained("keeper", error, "check ClickHouse's connection to its Keeper")
        self._coordinated = True
        return Finding("keeper", "ok", f"compare-and-set works through SQL, on {coordinator.table}")

    async def _workflows(self) -> list[Finding]:
        if not (self._schema_matches and self._coordinated):
            return [_skipped("workflows", "Keeper" if self._schema_matches else "the schema")]
        operations = self._backends.operations()
        try:
            self._listing = await _patiently(operations.listing())
            statuses = await _patiently(operations.statuses())
        except NoemataError as error:
            return [self_explained("workflows", error, "run `noemata publish`")]
        if not statuses:
            return [Finding("workflows", "warning", "none is deployed", "write one, and run `noemata publish`")]
        return _unhealthy(statuses) or [Finding("workflows", "ok", f"{len(statuses):,} deployed, and none unhealthy")]

    async def _sources(self) -> list[Finding]:
        if not self._connected:
            return [_skipped("data", "ClickHouse")]
        try:
            files = {} if self._listing.workflows else read_draft(self._config.workspace)
            draft = catalog_of(files, Teams.of(self._config))
        except NoemataError as error:
            return [fault("data", error, "let this user read it")]
        workflows = [each for each in (self._listing.workflows or draft.workflows).values() if each.enabled]
        findings = await check_sources(self._config, self._runner, workflows, draft.frames)
        if isinstance(self._data, TeamDatabases):
            by_user: defaultdict[ServerDatabase, list[Workflow]] = defaultdict(list, {self._data: []})
            for workflow in workflows:
                # A login that cannot be read is a fault of its sources already.
                with suppress(TeamLoginError):
                    by_user[self._data.as_owner_of(workflow.ref)].append(workflow)
            for database, own in by_user.items():
                findings += await _or_fault("replicas", check_lag(database, own))
        return findings

    async def _destinations(self) -> list[Finding]:
        destinations = self._config.workflows.delivery.by_name()
        if all(destination.type == "stdout" for destination in destinations.values()):
            fix = "`noemata config --alertmanager URL`, or add to workflows.delivery.destinations"
            return [Finding("delivery", "warning", "events go only to standard output, so nobody is paged", fix)]
        return [finding for found in await asyncio.gather(*map(self._destination, destinations)) for finding in found]

    async def _destination(self, name: str) -> list[Finding]:
        destination = self._config.workflows.delivery.by_name()[name]
        if destination.type == "stdout":
            return []
        if destination.type == "clickhouse" and not self._connected:
            return [_skipped("delivery", "ClickHouse")]
        fix = f"{_DESTINATION_FIXES[destination.type]}, in workflows.delivery.destinations"
        faults = [Finding("delivery", "fault", f"{name}: {each}", fix) for each in await probe(destination, self._data)]
        return faults or [Finding("delivery", "ok", f"{name} answers")]


def _skipped(check: str, prerequisite: str) -> Finding:
    return Finding(check, "skipped", f"it needs {prerequisite}")


def _unhealthy(statuses: Sequence[WorkflowStatus]) -> list[Finding]:
    findings = []
    for status in statuses:
        if status.health == "invalid":
            fix = "mend what `noemata validate` names, and publish"
            findings.append(Finding("workflows", "fault", f"{status.ref} is invalid: {status.problem}", fix))
        elif status.health == "failing":
            fix = f"see `noemata history '{status.ref}' --at now`"
            findings.append(Finding("workflows", "fault", f"{status.ref} is failing: {status.record.error}", fix))
    if len(findings) > MAX_LISTED:
        more = f"{len(findings) - MAX_LISTED:,} more are invalid or failing"
        findings[MAX_LISTED:] = [Finding("workflows", "fault", more, "see `noemata status`")]
    start = "start a scheduler with `noemata up`; if one runs, read its log"
    if overdue := sum(status.health == "overdue" for status in statuses):
        findings.append(Finding("workflows", "fault", f"{overdue:,} of {len(statuses):,} are overdue", start))
    scheduled = [each for each in statuses if each.workflow and each.workflow.enabled and each.workflow.schedule]
    if scheduled and all(each.record.cursor is None for each in scheduled):
        findings.append(Finding("workflows", "warning", f"{len(statuses):,} deployed, but none has run yet", start))
    return findings
