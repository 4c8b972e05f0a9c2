"""Checks a workspace: its files alone, or against ClickHouse too. Nothing is stored or delivered."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from noemata.clickhouse.database import LOGIN_REFUSED, ClickHouseError, UnreachableError
from noemata.config.model import Limits
from noemata.config.severity import DEFAULT_RANKING, Ranking
from noemata.evaluation.backtest import budget_of, evaluate
from noemata.evaluation.doubts import doubts
from noemata.evaluation.empty_filters import empty_filters
from noemata.evaluation.evaluation import Trace
from noemata.evaluation.missing_metrics import MissingMetrics
from noemata.evaluation.template_names import unknown_names
from noemata.promql.query import SeriesScan
from noemata.queries.ports import Caller, Rows, Usage
from noemata.queries.runner import QueryRunner
from noemata.sql.quoting import identifier
from noemata.sql.render import compile_sql
from noemata.sql.snippets import expression
from noemata.support.errors import NoemataError
from noemata.support.times import SECOND, Millis, format_duration
from noemata.workspace.catalog import Catalog
from noemata.workspace.draft import ignored_files, read_draft, read_shared
from noemata.workspace.frames import Frame
from noemata.workspace.names import ROOT
from noemata.workspace.plan import DetectorStep
from noemata.workspace.problems import Problem
from noemata.workspace.reading import located
from noemata.workspace.resource import read_resources
from noemata.workspace.teams import NO_TEAMS, Teams, catalog_of
from noemata.workspace.workflow import Workflow


@dataclass(slots=True)
class Report:
    catalog: Catalog
    problems: list[Problem]
    # These do not make the workspace invalid.
    warnings: list[Problem] = field(default_factory=list)
    # What was checked, by path.
    files: Mapping[str, bytes] = field(default_factory=dict)

    def add(self, problems: Iterable[Problem] = (), *, warnings: Iterable[Problem] = ()) -> None:
        """Each once, and with its line."""
        errors = dict.fromkeys([*self.problems, *(located(each, self.files) for each in problems)])
        others = dict.fromkeys([*self.warnings, *(located(each, self.files) for each in warnings)])
        self.problems, self.warnings = list(errors), [each for each in others if each not in errors]


def validate_files(files: Mapping[str, bytes], ranking: Ranking = DEFAULT_RANKING, teams: Teams = NO_TEAMS) -> Report:
    catalog = catalog_of(files, teams)
    report = Report(catalog, list(catalog.problems), list(catalog.rules.warnings), files)
    names = [
        (workflow.problem(unknown.field, unknown.message), unknown.renders)
        for workflow in catalog.workflows.values()
        for unknown in unknown_names(workflow.plan)
    ]
    mild = (problem for problem, renders in names if renders)
    report.add((problem for problem, renders in names if not renders), warnings=[*mild, *doubts(catalog, ranking)])
    return report


def validate_draft(root: Path, ranking: Ranking = DEFAULT_RANKING, teams: Teams = NO_TEAMS) -> Report:
    report = validate_files(read_draft(root), ranking, teams)
    report.warnings[:0] = ignored_files(root)
    if not (root / ROOT).is_dir():
        report.warnings.append(Problem(ROOT, "", f"there is no such folder in {root.absolute()}, and so no workflow"))
    return report


def validate_shared(root: Path, ranking: Ranking = DEFAULT_RANKING, teams: Teams = NO_TEAMS) -> Report:
    """For publishing. A fault in a template costs its alert only some text, so here it is a warning."""
    report = validate_files(read_shared(root), ranking, teams)
    refusals = dict.fromkeys(report.catalog.problems)
    warnings = [*ignored_files(root), *(each for each in report.problems if each not in refusals), *report.warnings]
    return replace(report, problems=list(refusals), warnings=warnings)


def validate_resources(sources: dict[str, bytes], ranking: Ranking = DEFAULT_RANKING) -> Report:
    """`sources` are YAML files, by name."""
    files, problems = read_resources(sources)
    report = validate_files(files, ranking)
    report.problems[:0] = problems
    return report


async def validate_online(report: Report, runner: QueryRunner, *, time_end: Millis) -> None:
    """Adds what ClickHouse finds. It raises when ClickHouse cannot be asked at all."""
    online = _Online(runner, time_end)
    await online.select("SELECT 1", "validate")
    # Parents first, so that a fault is reported in the frame that has it.
    for frame in sorted(report.catalog.frames, key=lambda frame: (frame.depth, frame.path)):
        report.add(await online.frame_problems(frame))
    runnable = []
    for workflow in report.catalog.workflows.values():
        if None in workflow.params.values():
            message = "it was not run, because it needs params; try it with `noemata run --param`"
            report.add(warnings=[workflow.problem("", message)])
        else:
            runnable.append(workflow)
    found = await asyncio.gather(*map(online.workflow_problems, runnable))
    working = (workflow for workflow, problems in zip(runnable, found, strict=True) if not problems)
    report.add(chain(*found), warnings=chain(*await asyncio.gather(*map(online.empty_filters, working))))


class _Online:
    def __init__(self, runner: QueryRunner, end: Millis) -> None:
        self._runner, self._end = runner, end
        # A workflow's time starts when it can run.
        self._turns = asyncio.Semaphore(runner.config.concurrency)
        self._compiled: dict[str, bool] = {}
        self._metrics = MissingMetrics(runner, end)
        self._probed: dict[str, bool | None] = {}

    async def select(self, sql: str, path: str, limits: Limits | None = None) -> Rows:
        deadline = asyncio.get_running_loop().time() + self._runner.config.timeout / SECOND
        return await self._runner.select(sql, Caller(path, limits, deadline, Usage()))

    async def empty_filters(self, workflow: Workflow) -> list[Problem]:
        async def has_rows(sql: str) -> bool | None:
            if sql not in self._probed:
                try:
                    self._probed[sql] = bool((await self.select(sql, workflow.ref, workflow.limits)).count)
                except NoemataError as error:
                    _raise_if_unusable(error)
                    self._probed[sql] = None
            return self._probed[sql]

        def messages(step: DetectorStep) -> AsyncIterator[str]:
            if isinstance(step.detector.scan, SeriesScan):
                return self._metrics.messages(workflow, step.detector.scan)
            return empty_filters(step, self._end, has_rows)

        steps = (step for step in workflow.plan.steps if isinstance(step, DetectorStep) and not step.inputs)
        async with self._turns:
            return [workflow.problem(step.field, message) for step in steps async for message in messages(step)]

    async def frame_problems(self, frame: Frame) -> list[Problem]:
        problems = []
        for checks in self._checks(frame):
            for position, (at, sql) in enumerate(checks):
                if sql not in self._compiled:
                    try:
                        await self.select(sql, frame.path)
                        self._compiled[sql] = True
                    except NoemataError as error:
                        _raise_if_unusable(error)
                        self._compiled[sql] = False
                        problems.append(Problem(frame.path, at, str(error)))
                # With no source, every scalar would fail for the same reason.
                if position == 0 and not self._compiled[sql]:
                    break
        return problems

    def _checks(self, frame: Frame) -> Iterator[Sequence[tuple[str, str]]]:
        for table, view in frame.views.items():
            at = f"view.tables.{table}" if table else "view"
            yield [
                (f"{at}.from" if table else "view.tables[0].from", compile_sql(view, expression("1"), self._end)),
                (at, compile_sql(view, expression("1"), self._end, filtered=True)),
                *(
                    (f"{at}.with.{name}", compile_sql(view, expression(identifier(name)), self._end))
                    for name in view.scalars
                ),
            ]

    async def workflow_problems(self, workflow: Workflow) -> list[Problem]:
        trace, budget = Trace(rehearse=True), budget_of(workflow, self._runner)
        async with self._turns:
            try:
                async with asyncio.timeout(budget):
                    result = await evaluate(workflow, self._runner, time_end=self._end, timeout=budget, trace=trace)
            except TimeoutError:
                message = (
                    f"it did not finish within its timeout of {format_duration(round(budget * SECOND))}, which here "
                    'covers all batches; raise "timeout" or "initialization.max_source_range"'
                )
                return [workflow.problem(trace.step.field if trace.step else "", message)]
        if result.error:
            _raise_if_unusable(result.error)
            return [workflow.problem(trace.step.field if trace.step else "", str(result.error))]
        return [workflow.problem(at, message) for at, message in trace.template_errors]


def _raise_if_unusable(error: NoemataError) -> None:
    if isinstance(error, UnreachableError) or (isinstance(error, ClickHouseError) and error.code in LOGIN_REFUSED):
        raise error
