"""The publishing Job with teams, deleted workspaces, and queries that do not compile."""

import asyncio
import json

import pytest

from noemata.config import Config
from noemata.publishing.compiling import NoVerdictError
from noemata.publishing.formats import Bundle, Notes, Source, teams_in
from noemata.publishing.revisions import Revisions
from noemata.publishing.workspaces import publish_bundle
from noemata.store.local import LocalStore
from noemata.workspace.teams import Teams, catalog_of
from tests.harness.memory import MemoryStore
from tests.harness.virtual import on_virtual_time
from tests.unit.kubernetes.test_acceptance import checks, extending, frame


def teams_in_folders(**folders):
    teams = [{"name": name, "username": name, "folder": folder} for name, folder in folders.items()]
    return Teams.of(Config.model_validate({"teams": teams}))


TEAMS = teams_in_folders(a="a", b="b")
FRAME, CHECKS, CLOSED = "index.frame.json", "index.workflows.json", {"read": ["ann"]}
GOOD = {FRAME: frame(), CHECKS: checks()}


def source(name, files, **fields):
    team = name.partition("/")[0] if "/" in name else None
    return Source(name, json.dumps(files), files, **{"folder": f"@frames/{team}/" if team else ""} | fields)


def rule_file(*written):
    return {"groups": [{"name": "g", "rules": list(written)}]}


def rules(name, *written):
    return source(f"a/{name}", {f"{name}.rules.yaml": rule_file(*written)})


class Publisher:
    """Its ClickHouse refuses a query that has one of the `unknown` words."""

    def __init__(self, folder):
        self.store, self.unknown, self.compiled = LocalStore(folder), {"Erors"}, []

    async def compile(self, workflow):
        self.compiled.append(workflow.ref)
        if (view := workflow.plan.steps[0].view) is None:
            return None
        text = f"{workflow.definition} {view.source.text} {[each.text for each in view.scalars.values()]}"
        if "Busy" in text:
            raise NoVerdictError("too many queries")
        if "Hangs" in text:
            await asyncio.Event().wait()
        return next((workflow.problem("", f"unknown {word}") for word in self.unknown if word in text), None)

    async def by_hand(self, files, **notes):
        contents = {f"@frames/{path}": json.dumps(each).encode() for path, each in files.items()}
        await Revisions(self.store).publish(contents, notes=notes)

    async def __call__(self, *sources, teams=TEAMS):
        self.compiled = []
        bundle = Bundle(deployment="ns/prod", inputs="i", workspaces=list(sources))
        revision = await publish_bundle(self.store, bundle, teams, self.compile)
        contents = await Revisions(self.store).files(revision)
        self.catalog = catalog_of(contents, teams_in(revision.notes, teams))
        self.files = {path.removeprefix("@frames/"): json.loads(content) for path, content in contents.items()}
        self.verdicts = Notes.of(revision.notes).workspaces
        return {name: verdict.reason or verdict.accepted for name, verdict in self.verdicts.items()}


@pytest.fixture
def publish(tmp_path):
    return Publisher(tmp_path)


async def test_a_teams_files_go_under_its_folder_with_its_namespaces_label(publish):
    intruder = GOOD | {"b/index.frame.json": frame(X="0"), "b/access.json": CLOSED}
    labelled = source("b/w", GOOD, labels={"namespace": "b-prod"})
    assert await publish(source("a/w", intruder), labelled) == {"a/w": True, "b/w": True}
    assert set(publish.files) == {*(f"a/{path}" for path in intruder), *(f"b/{path}" for path in GOOD)}
    theirs = publish.catalog.workflows[f"@frames/b/{CHECKS}#w"]
    assert (theirs.uses, theirs.enforced_labels) == (
        (f"@frames/b/{FRAME}",),
        {"noemata_team": "b", "namespace": "b-prod"},
    )
    assert (publish.verdicts["b/w"].workflows, publish.verdicts["b/w"].scheduled) == (1, {f"@frames/b/{CHECKS}": ["w"]})


async def test_a_workspace_that_moves_to_another_team_leaves_nothing_behind_even_if_it_is_refused(publish):
    await publish(source("a/w", GOOD))
    assert await publish(source("a/w", GOOD | {CHECKS: checks(abvoe=1)}, folder="@frames/b/")) == {"a/w": False}
    assert publish.files == {}


async def test_a_workspace_that_cannot_be_read_keeps_its_files(publish):
    await publish(source("a/w", GOOD))
    before = publish.files
    await publish(source("a/w", {}, is_unseen=True))
    assert publish.files == before


async def test_a_deleted_workspaces_frame_stays_for_as_long_as_another_needs_it(publish):
    top, user = source("top", {FRAME: frame(X="1")}), source("user", {f"web/{CHECKS}": checks()})
    middle = {f"web/{FRAME}": extending("base"), "base.frame.json": frame(X="2")}
    await publish(top, user, source("middle", middle | {"unused.frame.json": frame(), "m.workflows.json": checks()}))
    for _ in range(2):
        assert await publish(top, user) == {"top": True, "user": "FileDeleted"}
        assert publish.files == top.files | user.files | middle
    assert "add a file at that path" in publish.verdicts["user"].problems[0]

    mended = source("user", user.files | {"web/index.frame.yaml": extending("index")})
    assert await publish(top, mended) == {"top": True, "user": True}
    assert publish.files == top.files | mended.files


async def test_a_deleted_workspaces_access_file_stays_while_it_guards_anothers_workflows(publish):
    user = source("a/w", GOOD)
    await publish(source("guard", {"access.json": CLOSED, "empty/access.json": CLOSED}), user)
    assert await publish(user) == {"a/w": True}
    assert {path: each for path, each in publish.files.items() if "access" in path} == {"access.json": CLOSED}
    await publish(user, source("opener", {"access.yaml": {"read": ["*"]}}))
    assert [path for path in publish.files if "access" in path] == ["access.yaml"]


async def test_a_typo_is_refused_and_the_last_good_files_stay(publish):
    await publish(source("a/w", GOOD), source("b/w", GOOD))
    typo, edit = source("a/w", GOOD | {CHECKS: checks(value="Erors")}), source("b/w", GOOD | {CHECKS: checks(above=2)})
    assert await publish(typo, edit) == {"a/w": "QueryRefused", "b/w": True}
    assert (publish.files[f"a/{CHECKS}"], publish.files[f"b/{CHECKS}"]) == (checks(), checks(above=2))
    assert publish.verdicts["a/w"].problems == [f"@frames/a/{CHECKS}: w: unknown Erors"]
    assert len(publish.compiled) == 2

    publish.unknown = set()
    assert await publish(typo, edit) == {"a/w": True, "b/w": True}
    assert publish.compiled == [f"@frames/a/{CHECKS}#w"]


async def test_a_workspace_may_opt_out(publish):
    assert await publish(source("w", GOOD | {CHECKS: checks(value="Erors")}, skips_query_check=True)) == {"w": True}


@pytest.mark.parametrize("value", ["Busy", "Hangs"])
def test_no_answer_is_no_verdict_and_holds_up_no_other_team(publish, value):
    publish.store = MemoryStore()
    slow = source("a/w", GOOD | {CHECKS: checks(value=value)})
    assert on_virtual_time(publish(slow, source("b/w", GOOD))) == {"a/w": "CheckPending", "b/w": True}


async def test_a_frame_that_breaks_anothers_query_is_refused_and_that_others_edit_is_not(publish):
    await publish(source("top", {FRAME: frame(X="1")}), source("a/w", {CHECKS: checks()}))
    broken = source("top", {FRAME: frame(X="Erors")})
    assert await publish(broken, source("a/w", {CHECKS: checks(above=2)})) == {"top": "QueryRefused", "a/w": True}
    assert publish.verdicts["top"].problems[0].startswith("this would break NoemataWorkspace a/w: ")
    assert publish.files == {FRAME: frame(X="1"), f"a/{CHECKS}": checks(above=2)}


async def test_a_table_that_has_vanished_blocks_nobody(publish):
    user = {CHECKS: checks(value="Gone")}
    await publish(source("top", {FRAME: frame(X="1")}), source("a/w", user))
    publish.unknown = {"Gone"}
    assert await publish(source("top", {FRAME: frame(X="2")}), source("a/w", user)) == {"top": True, "a/w": True}
    more = source("a/w", user | {"more.workflows.json": checks()})
    assert await publish(source("top", {FRAME: frame(X="2")}), more) == {"top": True, "a/w": True}


async def test_last_good_files_follow_their_team_to_another_folder(publish):
    other = {FRAME: frame(), CHECKS: checks(value="Gone")}
    await publish(source("a/w", GOOD), source("b/w", other))
    publish.unknown.add("Gone")
    typo = source("a/w", GOOD | {CHECKS: checks(value="Erors")}, folder="@frames/b/")
    moved = typo, source("b/w", other, folder="@frames/a/")
    verdicts = await publish(*moved, teams=teams_in_folders(a="b", b="a"))
    assert verdicts == {"a/w": "QueryRefused", "b/w": True}
    assert (publish.files[f"b/{CHECKS}"], publish.files[f"a/{CHECKS}"]) == (checks(), checks(value="Gone"))


async def test_a_team_that_moves_onto_the_platforms_path_is_refused_alone(publish):
    top = {f"new/{FRAME}": frame(X="1")}
    await publish(source("a/w", GOOD), source("top", top))
    moved = teams_in_folders(a="new")
    verdicts = await publish(source("a/w", GOOD, folder="@frames/new/"), source("top", top | GOOD), teams=moved)
    assert (verdicts, publish.files) == ({"a/w": False, "top": True}, top | GOOD)


async def test_a_deleted_template_does_not_give_way_to_the_platforms(publish):
    def template(above):
        return {"c.templates.json": {"t": {"workflow": checks(above=above)["w"]}}}

    top, user = (
        source("top", {FRAME: frame()} | template(1000)),
        source("a/w", {CHECKS: {"w": {"use": "c.templates.json#t"}}}),
    )
    await publish(top, user, source("a/templates", template(5)))
    assert await publish(top, user) == {"top": True, "a/w": "FileDeleted"}
    assert publish.catalog.find("w").plan.steps[0].spec.above == 5


async def test_a_deleted_recording_rule_stays_without_its_files_alerts_until_another_records_it(publish):
    user = rules("user", {"alert": "Down", "expr": "job:up == 0"})
    await publish(user, rules("old", {"record": "job:up", "expr": "up"}, {"alert": "Old", "expr": "up"}))
    for _ in range(2):
        assert await publish(user) == {"a/user": "FileDeleted"}
        assert [(each.name, each.uses) for each in publish.catalog.workflows.values()] == [
            ("Down", ("@frames/a/old.rules.yaml",))
        ]
    assert await publish(user, rules("new", {"record": "job:up", "expr": "min(up)"})) == {"a/user": True, "a/new": True}
    assert "a/old.rules.yaml" not in publish.files


async def test_a_teams_workspace_replaces_only_its_own_folder_of_what_was_published_by_hand(publish):
    by_hand = GOOD | {"a/old.workflows.json": checks(), f"b/{CHECKS}": checks()}
    await publish.by_hand(by_hand)
    team = source("a/w", {CHECKS: checks()})
    for _ in range(2):
        assert await publish(team) == {"a/w": True}
        assert set(publish.files) == {*GOOD, f"a/{CHECKS}", f"b/{CHECKS}"}
    await publish(team, source("top", {FRAME: frame()}))
    assert set(publish.files) == {FRAME, f"a/{CHECKS}", f"b/{CHECKS}"}


async def test_the_platform_may_opt_out_of_a_teams_veto(publish):
    await publish(source("top", {FRAME: frame(X="1")}), source("a/w", {CHECKS: checks()}))
    forced = source("top", {FRAME: frame(X="Erors")}, skips_query_check=True)
    assert await publish(forced, source("a/w", {CHECKS: checks()})) == {"top": True, "a/w": True}


@pytest.mark.parametrize(
    ("other", "verdict"),
    [({"labels": {"job": "web"}}, "FileDeleted"), ({"expr": 'up{job="web"}'}, "FileDeleted"), ({}, True)],
)
async def test_of_the_rules_that_already_record_a_deleted_name_only_a_copy_replaces_it(publish, other, verdict):
    recording = {"record": "job:up", "expr": 'up{job="pay"}'}
    staying = rules("user", {"alert": "Down", "expr": "job:up == 0"}), rules("other", recording | other)
    await publish(*staying, rules("old", recording))
    for _ in range(2):
        assert await publish(*staying) == {"a/user": verdict, "a/other": True}
        assert ("@frames/a/old.rules.yaml" in publish.catalog.find("Down").uses) == (verdict is not True)


@pytest.mark.parametrize("workspaces", [[source("a/w", GOOD)], []])
@pytest.mark.parametrize(
    ("folders", "running", "invalid"), [({}, {}, ["b"]), ({"c": "b"}, {}, ["b"]), ({"b": "new"}, {"new": "b"}, [])]
)
async def test_what_was_published_by_hand_for_a_team_runs_as_nobody_else(
    publish, workspaces, folders, running, invalid
):
    await publish.by_hand({f"b/{path}": each for path, each in GOOD.items()}, teams=TEAMS.folders)
    await publish(source("a/w", GOOD))
    for _ in range(2):
        await publish(*workspaces, teams=teams_in_folders(a="a", **folders))
        teams = {ref.split("/")[1]: each.team for ref, each in publish.catalog.workflows.items() if each.team != "a"}
        assert (teams, [ref.split("/")[1] for ref in publish.catalog.invalid]) == (running, invalid)


@pytest.mark.parametrize("is_by_hand", [False, True])
async def test_the_platforms_first_workspace_leaves_the_files_that_a_team_uses(publish, is_by_hand):
    own = {CHECKS: checks(), "own.rules.yaml": rule_file({"alert": "Down", "expr": "job:up == 0"})}
    recorded = rule_file({"record": "job:up", "expr": "up"}, {"alert": "Old", "expr": "up"})
    platform = GOOD | {"old.rules.yaml": recorded, "access.json": CLOSED}
    team = [] if is_by_hand else [source("a/w", own)]
    await publish.by_hand(platform | {f"a/{path}": each for path, each in own.items()})
    await publish(*team)

    verdicts = await publish(*team, source("top", {"x.frame.json": {"veiw": {}}}))
    assert verdicts == {each.name: True for each in team} | {"top": False}
    assert publish.files.items() >= platform.items()
    for _ in range(2):
        verdicts = await publish(*team, source("top", {"x.frame.json": frame()}))
        assert verdicts == {each.name: "FileDeleted" for each in team} | {"top": True}
        assert [each.uses for _, each in sorted(publish.catalog.workflows.items())] == [
            (f"@frames/{FRAME}",),
            ("@frames/old.rules.yaml",),
        ]
        assert publish.files["access.json"] == CLOSED


def test_a_workspace_that_takes_all_the_time_holds_up_no_smaller_one(publish):
    publish.store = MemoryStore()
    slow = source(
        "a/slow", {f"slow/{FRAME}": frame(), f"slow/{CHECKS}": dict.fromkeys("xy", checks(value="Hangs")["w"])}
    )
    assert on_virtual_time(publish(slow, source("a/w", GOOD))) == {"a/slow": "CheckPending", "a/w": True}
    assert "skipQueryCheck" in publish.verdicts["a/slow"].problems[0]
