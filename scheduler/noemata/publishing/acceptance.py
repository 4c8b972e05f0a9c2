"""Decides which workspaces' files go into the next revision.

A workspace is taken whole, or keeps its last good files. A change is taken when it has no problem of its own, claims no
path that another workspace holds, and breaks nothing of another's that worked.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from noemata.publishing.formats import Source, Verdict, described
from noemata.publishing.leftovers import beside
from noemata.publishing.query_check import Refusal
from noemata.workspace.access import is_access_file
from noemata.workspace.catalog import Catalog, Problem
from noemata.workspace.names import ACCESS, canonical
from noemata.workspace.problems import error_lines
from noemata.workspace.resource import resource_files
from noemata.workspace.teams import NO_TEAMS, Teams, catalog_of

Files = Mapping[str, bytes]
MAX_PROBLEMS = 10
MAX_PROBLEM_LENGTH = 350
_NOBODY = b'{"read": [], "trigger": []}'


@dataclass(slots=True)
class _Trial:
    """What comes of taking some workspaces' changes."""

    files: dict[str, bytes] = field(default_factory=dict)
    # By canonical path, since a file is one whatever its form.
    owners: dict[str, str] = field(default_factory=dict)
    # By the workspace that lost a path.
    clashes: dict[str, list[str]] = field(default_factory=dict)
    # By the workspace whose file it is in.
    problems: dict[str, list[Problem]] = field(default_factory=dict)


class _Acceptance:
    def __init__(
        self,
        wanted: Mapping[str, Files],
        last_good: Mapping[str, Files],
        teams: Teams,
        left: Files,
        earlier: Catalog | None,
    ) -> None:
        self._wanted, self._last_good, self._teams, self._left = wanted, last_good, teams, left
        self._before = {path: content for files in last_good.values() for path, content in files.items()}
        self._trials: dict[frozenset[str], _Trial] = {}
        self._catalog = earlier

    def trial(self, taken: Collection[str]) -> _Trial:
        key = frozenset(taken)
        if key not in self._trials:
            self._trials[key] = self._try(key)
        return self._trials[key]

    def _try(self, taken: Collection[str]) -> _Trial:
        trial = _Trial()
        claims = [
            (name, path, content)
            for name, last_good in self._last_good.items()
            for path, content in (self._wanted[name] if name in taken else last_good).items()
        ]
        # A path stays with whoever has it, and otherwise goes to the oldest workspace.
        held = {(name, canonical(path)) for name, last_good in self._last_good.items() for path in last_good}
        for name, path, content in sorted(claims, key=lambda claim: (claim[0], canonical(claim[1])) not in held):
            if (holder := trial.owners.setdefault(canonical(path), name)) == name:
                trial.files[path] = content
            else:
                trial.clashes.setdefault(name, []).append(f"{path}: {described(holder)} has this path too")
        trial.files |= beside(self._left, trial.files, self._before, self._teams)
        self._catalog = catalog_of(trial.files, self._teams, self._catalog)
        for problem in self._catalog.problems:
            trial.problems.setdefault(trial.owners.get(canonical(problem.path), ""), []).append(problem)
        return trial

    def faults(self, taken: Collection[str], change: Collection[str]) -> list[str]:
        """Why the change cannot be added to what is taken."""
        trial = self.trial({*taken, *change})
        faults = [clash for clashes in trial.clashes.values() for clash in clashes]
        faults += [str(problem) for name in sorted(change) for problem in trial.problems.get(name, [])]
        if faults:
            return faults
        # Not by message, whose suggestion depends on what else is there.
        known = {
            (canonical(old.path), old.field) for problems in self.trial(taken).problems.values() for old in problems
        }
        return [
            f"this would break {described(name)}: {problem}"
            for name, problems in trial.problems.items()
            for problem in problems
            if name and (canonical(problem.path), problem.field) not in known
        ]

    def choose(self, changed: Mapping[str, str]) -> set[str]:
        """`changed` gives each one's folder."""
        # Together first, since a file may be moving between workspaces, or a frame changing along with its users.
        taken = self._together(set(), set(changed))
        for folder in dict.fromkeys(changed.values()):
            taken |= self._together(taken, {name for name in changed if changed[name] == folder} - taken)
        while fitting := next((name for name in changed if name not in taken and not self.faults(taken, [name])), None):
            taken = taken | {fitting}
        return taken

    def _together(self, taken: set[str], change: set[str]) -> set[str]:
        while change and self.faults(taken, change):
            trial = self.trial(taken | change)
            blamed = change & (set(trial.clashes) or set(trial.problems))
            change = change - blamed if blamed else set()
        return change


def accept(
    sources: Sequence[Source],
    last_good: Mapping[str, Files],
    teams: Teams = NO_TEAMS,
    left: Mapping[str, bytes] = {},
    refusals: Mapping[str, Refusal] = {},
    earlier: Catalog | None = None,
) -> tuple[dict[str, bytes], dict[str, Verdict]]:
    """The files of the next revision, and a verdict on each workspace.

    `sources` are oldest first. The files in `left` belong to none, and give way to any. `earlier` only saves work.
    """
    kept = {source.name: last_good.get(source.name, {}) for source in sources}
    drafts = {
        source.name: (kept[source.name], []) if source.is_unseen else resource_files(source.files, source.folder)
        for source in sources
    }
    wanted = {name: files for name, (files, misnamed) in drafts.items() if not misnamed and name not in refusals}
    acceptance = _Acceptance(wanted, kept, teams, left, earlier)
    changed = (source for source in sources if wanted.get(source.name, kept[source.name]) != kept[source.name])
    taken = acceptance.choose({source.name: source.folder for source in changed})
    outcome = acceptance.trial(taken)
    verdicts = {}
    for source in sources:
        name = source.name
        accepted = name in taken or wanted.get(name) == kept[name]
        refusal = refusals.get(name)
        if refusal:
            problems = sorted(refusal.problems)
        elif accepted:
            problems = [str(problem) for problem in outcome.problems.get(name, [])]
        else:
            problems = acceptance.faults(taken, [name]) if name in wanted else [str(each) for each in drafts[name][1]]
        verdicts[name] = Verdict(
            digest=source.digest,
            paths=sorted(wanted[name] if accepted else kept[name]),
            accepted=accepted,
            clash=not accepted and name in wanted and bool(acceptance.trial({*taken, name}).clashes),
            problems=error_lines(problems, MAX_PROBLEMS, MAX_PROBLEM_LENGTH),
            reason=("CheckPending" if refusal.is_pending else "QueryRefused") if refusal else "",
            folder=source.folder,
            labels=source.labels,
        )
    # A folder whose first rules were refused would otherwise be open to all, with other workspaces' workflows in it.
    guarded = {path.rpartition("/")[0] for files, _ in drafts.values() for path in files if is_access_file(path)}
    guarded -= {path.rpartition("/")[0] for path in outcome.files if is_access_file(path)}
    return {folder + ACCESS: _NOBODY for folder in sorted(guarded)} | outcome.files, verdicts
