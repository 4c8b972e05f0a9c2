"""Publishes a bundle of workspaces as one revision, with the verdicts in its notes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from noemata.publishing.acceptance import MAX_PROBLEM_LENGTH, MAX_PROBLEMS, Files, accept
from noemata.publishing.formats import Bundle, Notes, Source, Verdict
from noemata.publishing.leftovers import file_is_gone, still_needed, without_alerts
from noemata.publishing.query_check import Compile, QueryCheck, Refusal, Snapshot
from noemata.publishing.revisions import Revision, Revisions
from noemata.store.files import FileStore, StoreError
from noemata.workspace.catalog import Catalog
from noemata.workspace.names import canonical
from noemata.workspace.problems import error_lines
from noemata.workspace.teams import NO_TEAMS, Teams, catalog_of


async def publish_bundle(
    store: FileStore, bundle: Bundle, teams: Teams = NO_TEAMS, compile: Compile | None = None
) -> Revision:
    revisions = Revisions(store)
    current = await revisions.current(fresh=True)
    hashes = current.files if current else {}
    before = Notes.of(current.notes if current else {})
    if not (current and current.managed_by):
        before = Notes(inherited=list(hashes), teams=before.teams)
    stored = {file.path: content for file, content in (await store.read(current.file_ids if current else [])).items()}
    before, stored = _following_teams(before, stored, bundle.workspaces, teams)
    # Files never stay behind in the folder of a team that their namespace has left.
    folders = {source.name: source.folder for source in bundle.workspaces}
    staying = {name: verdict for name, verdict in before.workspaces.items() if folders.get(name) == verdict.folder}
    last_good = {
        name: {path: stored[path] for path in verdict.paths if path in stored} for name, verdict in staying.items()
    }
    # What `noemata publish` left for the platform or for a team is replaced only by a workspace of the same.
    served = set(folders.values())
    by_hand = {
        path: stored[path] for path in before.inherited if path in stored and teams.folder_of(path) not in served
    }
    old = _snapshot(stored, staying, teams, None)
    gone = {path for name, verdict in before.workspaces.items() if name not in staying for path in verdict.paths}
    leaving = {*gone, *before.leftovers, *before.inherited} - by_hand.keys()
    left = without_alerts(_needed({path: stored[path] for path in leaving & stored.keys()}, old, by_hand))

    new, verdicts = await _accept_what_compiles(bundle.workspaces, last_good, left | by_hand, old, teams, compile)
    # A first workspace with an error must not take away the alerts that `noemata publish` had put there.
    replaced = {verdict.folder for verdict in verdicts.values() if verdict.accepted or verdict.paths}
    inherited = [
        path
        for path in before.inherited
        if teams.folder_of(path) not in replaced and not (new.owner_of(path) and path in by_hand)
    ]
    unowned = {
        path: new.files[path] for path in left.keys() - inherited if path in new.files and not new.owner_of(path)
    }
    leftovers = _needed(unowned, new, by_hand)
    files = {path: content for path, content in new.files.items() if path in leftovers or path not in unowned}
    verdicts = _with_workflows(verdicts, new, leftovers)

    refused = [name for name, verdict in verdicts.items() if not verdict.accepted and name in staying]
    for path in [*inherited, *(path for name in refused for path in staying[name].paths)]:
        if path not in stored:
            raise StoreError(f"{path} must stay as it was, but is missing from the store; correct its workspace")
    kept = {canonical(path) for path in inherited}
    files = {path: content for path, content in files.items() if canonical(path) not in kept}
    files |= {path: stored[path] for path in inherited}

    # The files of a team that is gone stay marked as its own, and so run as nobody.
    folders_of_teams = teams.folders | {
        folder: name for folder, name in before.teams.items() if any(path.startswith(folder) for path in inherited)
    }
    if not bundle.workspaces:
        only_teams = {"teams": folders_of_teams} if folders_of_teams else {}
        return await revisions.publish(files, notes=only_teams, take_over=True)
    notes = Notes(
        inputs=bundle.inputs,
        workspaces=verdicts,
        inherited=inherited,
        teams=folders_of_teams,
        leftovers=sorted(leftovers),
    )
    return await revisions.publish(files, managed_by=bundle.deployment, notes=msgspec.to_builtins(notes))


def _following_teams(
    notes: Notes, stored: Mapping[str, bytes], sources: Sequence[Source], teams: Teams
) -> tuple[Notes, dict[str, bytes]]:
    """As if a team whose folder has changed had always had the new one, so that its last good files go with it."""
    folders = {name: folder for folder, name in teams.folders.items()}
    moves = {old: folders[name] for old, name in notes.teams.items() if folders.get(name, old) != old}
    wanted = {source.name: source.folder for source in sources}

    def moved(path: str) -> str:
        return next((new + path.removeprefix(old) for old, new in moves.items() if path.startswith(old)), path)

    of_platform = {canonical(path) for each in notes.workspaces.values() if not each.folder for path in each.paths}
    verdicts = {
        name: replace(verdict, folder=wanted[name], paths=[*map(moved, verdict.paths)])
        for name, verdict in notes.workspaces.items()
        if verdict.folder in moves and moves[verdict.folder] == wanted.get(name)
        if of_platform.isdisjoint(canonical(moved(path)) for path in verdict.paths)
    }
    unowned = {path for path in notes.inherited if canonical(moved(path)) not in of_platform}
    paths = {*unowned, *notes.leftovers, *(path for name in verdicts for path in notes.workspaces[name].paths)}
    files = {path: content for path, content in stored.items() if path not in paths}
    files |= {moved(path): stored[path] for path in paths & stored.keys()}
    followed = replace(
        notes,
        workspaces=notes.workspaces | verdicts,
        inherited=[moved(path) if path in unowned else path for path in notes.inherited],
        teams=notes.teams | {new: notes.teams[old] for old, new in moves.items()},
        leftovers=[*map(moved, notes.leftovers)],
    )
    return followed, files


async def _accept_what_compiles(
    sources: Sequence[Source],
    last_good: Mapping[str, Files],
    left: Files,
    old: Snapshot,
    teams: Teams,
    compile: Compile | None,
) -> tuple[Snapshot, dict[str, Verdict]]:
    check = compile and QueryCheck(compile, old, {source.name for source in sources if source.skips_query_check})
    refusals: dict[str, Refusal] = {}
    tried_again: set[str] = set()
    while True:
        files, verdicts = accept(sources, last_good, teams, left, refusals, old.catalog)
        new = _snapshot(files, verdicts, teams, old.catalog)
        changed = {
            name
            for name, verdict in verdicts.items()
            if {path: files.get(path) for path in verdict.paths} != last_good.get(name, {})
        }
        if not check or not (found := await check.refusals(new, changed)):
            return new, verdicts
        refusals |= found
        # What failed on another's frame may compile now that this frame is refused.
        for name in refusals.keys() - tried_again:
            if refusals[name].suspects & found.keys():
                tried_again.add(name)
                del refusals[name]


def _snapshot(files: Files, verdicts: Mapping[str, Verdict], teams: Teams, earlier: Catalog | None) -> Snapshot:
    owners = {canonical(path): name for name, verdict in verdicts.items() for path in verdict.paths}
    return Snapshot(files, catalog_of(files, teams, earlier), owners)


def _needed(left: Files, by: Snapshot, by_hand: Collection[str]) -> dict[str, bytes]:
    workflows = (each for each in by.catalog.workflows.values() if by.owner_of(each.path) or each.path in by_hand)
    return still_needed(left, workflows, [*by.owners, *by_hand])


def _with_workflows(verdicts: Mapping[str, Verdict], new: Snapshot, leftovers: Files) -> dict[str, Verdict]:
    ids: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    invalid: defaultdict[str, list[str]] = defaultdict(list)
    counts: Counter[str] = Counter()
    borrowed: defaultdict[str, set[str]] = defaultdict(set)
    for ref, workflow in new.catalog.workflows.items():
        path, _, key = ref.partition("#")
        counts[new.owner_of(path)] += 1
        if workflow.enabled and workflow.schedule:
            ids[new.owner_of(path)][path].append(key)
        borrowed[new.owner_of(path)] |= leftovers.keys() & workflow.uses
    for ref in new.catalog.invalid:
        invalid[new.owner_of(ref.partition("#")[0])].append(ref)

    def completed(name: str, verdict: Verdict) -> Verdict:
        total = counts[name] + len(invalid[name])
        verdict = replace(verdict, workflows=total, scheduled=dict(ids[name]), invalid=sorted(invalid[name]))
        if verdict.problems or not borrowed[name]:
            return verdict
        problems = error_lines([*map(file_is_gone, sorted(borrowed[name]))], MAX_PROBLEMS, MAX_PROBLEM_LENGTH)
        return replace(verdict, problems=problems, reason="FileDeleted")

    return {name: completed(name, verdict) for name, verdict in verdicts.items()}
