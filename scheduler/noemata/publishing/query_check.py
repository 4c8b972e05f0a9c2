"""Finds the workspaces whose changes give a workflow that ClickHouse cannot compile."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from noemata.publishing.compiling import NoVerdictError
from noemata.publishing.formats import described
from noemata.workspace.catalog import Catalog
from noemata.workspace.names import canonical
from noemata.workspace.problems import Problem
from noemata.workspace.workflow import Workflow

Compile = Callable[[Workflow], Awaitable[Problem | None]]

# For all workspaces, and so the most that one team can delay the others by.
# Those that were not reached wait for the next Job.
CHECK_SECONDS = 60
AT_ONCE = 4
ENOUGH_PROBLEMS = 10
_NO_TIME = "there was no time left to compile its queries; if this goes on, split it or set skipQueryCheck"


@dataclass(frozen=True, slots=True)
class Snapshot:
    files: Mapping[str, bytes]
    catalog: Catalog
    # The workspace that has each file, by canonical path.
    owners: Mapping[str, str]

    def owner_of(self, path: str) -> str:
        return self.owners.get(canonical(path), "")

    def inputs_of(self, workflow: Workflow) -> dict[str, bytes]:
        return {canonical(path): self.files[path] for path in workflow.uses}


@dataclass(slots=True)
class Refusal:
    problems: list[str] = field(default_factory=list)
    # ClickHouse gave no verdict.
    is_pending: bool = False
    # Other workspaces whose changes went into the queries that failed.
    suspects: set[str] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class _Change:
    workflow: Workflow
    before: Workflow | None
    owner: str
    # The workspaces whose changes go into it.
    authors: frozenset[str]


class QueryCheck:
    """`unchecked` are the workspaces that have opted out."""

    def __init__(self, compile: Compile, before: Snapshot, unchecked: Collection[str]) -> None:
        self._compile, self._before, self._unchecked = compile, before, unchecked
        self._deadline = asyncio.get_running_loop().time() + CHECK_SECONDS
        self._passed: dict[str, object] = {}

    async def refusals(self, after: Snapshot, changed: Collection[str]) -> dict[str, Refusal]:
        """`changed` are the workspaces whose changes `after` has."""
        by_team: defaultdict[str | None, defaultdict[str, list[_Change]]] = defaultdict(lambda: defaultdict(list))
        for change in self._changes(after, changed):
            by_team[change.workflow.team][change.owner].append(change)
        found: defaultdict[str, Refusal] = defaultdict(Refusal)

        async def check_team(workspaces: Mapping[str, Sequence[_Change]]) -> None:
            # One that uses up all the time at every try must not always go before the others.
            for changes in sorted(workspaces.values(), key=len):
                await self._check_workspace(changes, after, found)

        # Teams go side by side, so that one's slow queries use up nobody else's time.
        await asyncio.gather(*map(check_team, by_team.values()))
        return found

    def _changes(self, after: Snapshot, changed: Collection[str]) -> Iterator[_Change]:
        before = self._before
        for ref, workflow in after.catalog.workflows.items():
            owner, old = after.owner_of(workflow.path), before.catalog.workflows.get(ref)
            if not workflow.enabled or None in workflow.params.values() or owner in self._unchecked:
                continue
            had, has = before.inputs_of(old) if old else {}, after.inputs_of(workflow)
            edited = (path for path in had.keys() | has.keys() if had.get(path) != has.get(path))
            authors = {after.owner_of(path) or before.owner_of(path) for path in edited}
            if old is None or old.definition != workflow.definition:
                authors.add(owner)
            authors = authors.intersection(changed).difference(self._unchecked)
            if authors and self._passed.get(ref) != (workflow.definition, has):
                yield _Change(workflow, old, owner, frozenset(authors))

    async def _check_workspace(self, changes: Sequence[_Change], after: Snapshot, found: dict[str, Refusal]) -> None:
        waiting, unfinished, failures = iter(changes), {id(change): change for change in changes}, 0

        async def work() -> None:
            nonlocal failures
            for change in waiting:
                if failures < ENOUGH_PROBLEMS:
                    failures += await self._check(change, after, found)
                del unfinished[id(change)]

        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._deadline):
                await asyncio.gather(*(work() for _ in range(AT_ONCE)))
        for change in unfinished.values():
            if change.owner in change.authors and change.owner not in found:
                found[change.owner] = Refusal([_NO_TIME], is_pending=True)

    async def _check(self, change: _Change, after: Snapshot, found: dict[str, Refusal]) -> int:
        """How much it counts towards enough problems."""
        workflow = change.workflow
        fault = await self._fault_of(workflow)
        if fault is None:
            self._passed[workflow.ref] = workflow.definition, after.inputs_of(workflow)
            return 0
        is_pending = isinstance(fault, NoVerdictError)
        if change.owner in change.authors:
            blamed, message = {change.owner}, str(fault)
        elif change.before and not await self._fault_of(change.before):
            blamed, message = set(change.authors), f"this would break {described(change.owner)}: {fault}"
        else:
            # It fails anyway, as when its table has gone, and so holds nobody up.
            return int(is_pending) * ENOUGH_PROBLEMS
        for name in blamed:
            refusal = found[name]
            refusal.is_pending = is_pending and (refusal.is_pending or not refusal.problems)
            refusal.problems.append(message)
            refusal.suspects |= change.authors - blamed
        return ENOUGH_PROBLEMS if is_pending else 1

    async def _fault_of(self, workflow: Workflow) -> Problem | NoVerdictError | None:
        try:
            return await self._compile(workflow)
        except NoVerdictError as error:
            return error
