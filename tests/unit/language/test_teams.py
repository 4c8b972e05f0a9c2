"""What a team's files can see and change, and the labels and limits that they are under."""

import asyncio
import json
from dataclasses import replace

import pytest
import yaml
from pydantic import ValidationError

from noemata.alerts.identity import labels_of
from noemata.clickhouse.database import ClickHouseError
from noemata.config import Config
from noemata.evaluation.backtest import evaluate
from noemata.evaluation.evaluation import Circumstances
from noemata.queries.executor import Executor
from noemata.queries.ports import Caller, Usage
from noemata.queries.settings import DYNAMIC_KEYS
from noemata.scheduling.queue import TIMED_OUT, Queue
from noemata.sql.scan import Groups
from noemata.support.times import DAY, HOUR, MINUTE
from noemata.workspace.schedule import Cron
from noemata.workspace.teams import NO_TEAMS, Teams, catalog_of
from tests.harness.workflows import Answers, at, definition, frame, threshold

A, B = "@frames/a/index.workflows.json", "@frames/b/index.workflows.json"
RULES = "@frames/a/x.rules.yaml"
CHECK = definition(threshold(group_by="Name"))
TEMPLATE = {"t": {"workflow": CHECK}}


def teams(**of_a):
    written = [{"name": "a", "username": "a", **of_a}, {"name": "b", "username": "b"}]
    return Teams.of(Config.model_validate({"teams": written}))


def catalog(files, under=None, earlier=None):
    files = {"@frames/index.frame.json": frame()} | files
    return catalog_of({path: json.dumps(each).encode() for path, each in files.items()}, under or teams(), earlier)


def reading(table):
    return frame({"from": {"table": table}, "timestamp": "Timestamp"})


def extending(name):
    return frame({"from": {"frame": name}})


def rule_file(*rules):
    return {"groups": [{"name": "g", "rules": list(rules)}]}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([{"name": "a"}, {"name": "a", "folder": "b"}], 'two teams have the name "a"'),
        ([{"name": "a"}, {"name": "b", "folder": "a/b"}], "overlap"),
        ([{"name": "a", "folder": "../b"}], "write a folder under @frames/"),
        ([{"name": "a", "folder": "{Team}"}], "write a folder under @frames/"),
        ([{"name": "a", "labels": {"severity": "x"}}], 'its own "severity"'),
    ],
)
def test_teams_that_could_be_confused_are_refused(written, message):
    with pytest.raises(ValidationError, match=message):
        Config.model_validate({"teams": [{"username": "u"} | team for team in written]})


@pytest.mark.parametrize("user", ["@frames/a", "@frames/platform"])
@pytest.mark.parametrize("name", ["b/base", "@frames/b/base", "../b/base"])
def test_nobody_else_can_use_a_teams_frames_or_templates(user, name):
    found = catalog(
        {
            "@frames/b/base.frame.json": reading("secret"),
            "@frames/b/base.templates.json": TEMPLATE,
            f"{user}/index.frame.json": extending(name),
            f"{user}/index.workflows.json": {"w": CHECK, "t": {"use": f"{name}.templates.json#t"}},
        }
    )
    assert found.workflows == {}
    assert ["no template" in each or "no frame" in each for each in found.invalid.values()] == [True, True]


def test_a_name_means_the_teams_own_file_and_otherwise_the_platforms():
    files = {"@frames/base.frame.json": reading("platform"), "@frames/a/index.frame.json": extending("base")}

    def source(more):
        return catalog(files | more | {A: {"w": CHECK}}).find("w").source

    assert source({}) == "`platform`"
    assert source({"@frames/a/base.frame.json": reading("own")}) == "`own`"
    assert source({"@frames/a/base.frame.json": extending("base")}) == "`platform`"
    used = catalog({"@frames/a/x.templates.json": TEMPLATE, A: {"w": {"use": "x.templates.json#t"}}}).find("w")
    assert used.uses == ("@frames/index.frame.json", "@frames/a/x.templates.json")


def test_a_fault_in_the_platforms_file_is_reported_once():
    found = catalog({"@frames/bad.frame.json": {"veiw": 1}, "@frames/bad.rules.yaml": [], A: {}, B: {}})
    assert sorted(problem.path for problem in found.problems) == ["@frames/bad.frame.json", "@frames/bad.rules.yaml"]


def test_a_teams_recording_rules_and_broken_rule_files_reach_nobody_else():
    alert = {"alert": "Down", "expr": "job:up == 0 or common:up == 0"}
    found = catalog(
        {
            "@frames/common.rules.yaml": rule_file({"record": "common:up", "expr": "up"}, alert),
            RULES: rule_file({"record": "job:up", "expr": "vector(1)"}, alert),
            "@frames/a/broken.rules.yaml": [],
            "@frames/b/x.rules.yaml": rule_file(alert),
        }
    )
    recorded = {
        each.team: {rule.name for rule in each.plan.steps[0].detector.scan.recorded}
        for each in found.workflows.values()
    }
    assert recorded == {None: {"common:up"}, "a": {"common:up", "job:up"}, "b": {"common:up"}}


def test_a_rename_takes_no_state_from_outside_the_team():
    names = ["old", "@frames/x.workflows.json#old", "../b/index.workflows.json#w", "../index.workflows.json#w"]
    found = catalog({A: {"w": CHECK | {"renamed_from": names}}})
    assert found.renamed_from == {f"{A}#w": [f"{A}#old", "@frames/a/x.workflows.json#old"]}


def test_teams_share_no_scan():
    found = catalog({A: {"v": CHECK, "w": CHECK}, B: {"w": CHECK}, "@frames/index.workflows.json": {"w": CHECK}})
    assert len({each.scan_key for each in found.workflows.values()} - {None}) == 3


@pytest.mark.parametrize(
    ("limits", "change", "message"),
    [
        ({"min_interval": "30s"}, {"schedule": {"every": "10s"}}, "as often as every 10s, and the limit of the team a"),
        ({"min_interval": "5m"}, {"schedule": {"cron": "0,58 * * * *"}}, "as often as every 2m"),
        ({"max_timeout": "1m"}, {"timeout": "2m"}, "its timeout is 2m"),
        ({"max_workflows": 1}, {}, "there are 2 enabled workflows"),
    ],
)
def test_a_workflow_past_a_limit_is_invalid_and_keeps_its_teams_labels(limits, change, message):
    slow = CHECK | {"schedule": {"every": "1h"}}
    files = {
        A: {"fine": slow, "off": CHECK | change | {"enabled": False}, "w": slow | change},
        B: {"w": CHECK | change},
    }
    found = catalog(files, teams(limits=limits, labels={"team": "a"}))
    assert (list(found.invalid), len(found.workflows)) == ([f"{A}#w"], 3)
    assert message in found.invalid[f"{A}#w"]
    assert found.invalid_labels[f"{A}#w"] == {"team": "a"}


@pytest.mark.parametrize(("most", "timeout"), [("10s", 10_000), ("5m", None)])
def test_the_longest_timeout_lowers_the_default_and_never_raises_it(most, timeout):
    assert catalog({A: {"w": CHECK}}, teams(limits={"max_timeout": most})).find("w").timeout == timeout


@pytest.mark.parametrize(
    ("expression", "shortest"),
    [("* * * * *", MINUTE), ("0,59 0,23 * * *", MINUTE), ("0 1,22 * * *", 3 * HOUR), ("0 9 * * MON,FRI", 3 * DAY)],
)
def test_the_shortest_interval_of_a_cron_schedule(expression, shortest):
    assert Cron(expression=expression).shortest == shortest


@pytest.mark.parametrize("configured", [NO_TEAMS, teams()], ids=["the server", "another team"])
def test_a_folder_that_was_published_for_a_team_runs_as_nobody_else(configured):
    found = catalog({A: {"w": CHECK}, B: {"w": CHECK}}, replace(configured, published={"@frames/a/": "former"}))
    assert list(found.workflows) == [f"{B}#w"]
    assert "a team that this config does not have" in found.invalid[f"{A}#w"]


def test_an_edit_leaves_other_workflows_the_same_objects():
    files = {A: {"w": CHECK}, B: {"w": CHECK}}
    before = catalog(files)
    after = catalog(files | {A: {"w": CHECK | {"title": "New"}}}, earlier=before)
    assert [after.workflows[ref] is before.workflows[ref] for ref in (f"{A}#w", f"{B}#w")] == [False, True]


async def run(files, under, state=None, queries=None, **circumstances):
    [workflow] = catalog(files, under).workflows.values()
    result = await evaluate(
        workflow,
        queries or Answers({"x": 9}),
        time_end=at(0),
        timeout=60,
        state=state,
        circumstances=Circumstances(**circumstances),
    )
    assert result.error is None
    return result


@pytest.mark.parametrize(
    ("enforced", "own", "expected"),
    [
        ({"team": "a"}, {"team": "b"}, {"team": "a", "exported_team": "b"}),
        ({"team": "a"}, {"team": "a"}, {"team": "a"}),
        ({"cost_center": "a"}, {"cost-center": "b"}, {"cost_center": "a", "exported_cost_center": "b"}),
        ({"Name": "a"}, {}, {"Name": "a", "exported_Name": "x"}),
        ({}, {"noemata_team": "b"}, {"noemata_team": "a", "exported_noemata_team": "b"}),
    ],
)
async def test_an_author_cannot_override_a_teams_label(enforced, own, expected):
    files, under = {A: {"w": definition(threshold(group_by="Name", labels=own))}}, teams(labels=enforced)
    [event] = (await run(files, under, external_labels=dict.fromkeys(enforced, "external"))).events
    usual = {"alertname": "w", "severity": "warning", "workflow": f"{A}#w", "Name": "x"}
    assert labels_of(event) == usual | expected
    assert event.document()["labels"].items() >= under.configured[0].enforced_labels.items()
    assert catalog(files, under).find("w").fixed_labels == under.configured[0].enforced_labels


class Series:
    async def read(self, *_):
        return Groups(['{"team":"a"}', '{"team":"b"}'], [[1.0, 1.0]])


async def test_a_rules_series_stay_apart_under_a_teams_label():
    files = {RULES: rule_file({"alert": "Down", "expr": "up"})}
    fired = await run(files, teams(labels={"team": "a"}), queries=Series(), deployment="ns/prod")
    assert [*map(labels_of, fired.events)] == [
        {"alertname": "Down", "team": "a"},
        {"alertname": "Down", "team": "a", "exported_team": "b"},
    ]
    moved = await run(files, teams(labels={"team": "c"}), fired.state, Series())
    assert [(each.kind, labels_of(each)["team"]) for each in moved.events] == 2 * [("resolved", "a")] + 2 * [
        ("firing", "c")
    ]


async def test_a_new_team_label_resolves_the_old_alert_and_fires_the_new():
    files = {A: {"w": CHECK}}
    fired = await run(files, teams(labels={"team": "a"}))
    assert (await run(files, teams(labels={"team": "a"}), fired.state)).events == []
    moved = await run(files, teams(labels={"team": "c"}), fired.state)
    assert [(each.kind, labels_of(each)["team"]) for each in moved.events] == [("resolved", "a"), ("firing", "c")]


@pytest.mark.parametrize("first", [None, "ns/prod"])
async def test_only_a_new_alert_gets_its_deployments_labels(first):
    files = {A: {"w": definition(threshold(group_by="Name", labels={"x": "1"}))}}
    fired = await run(files, NO_TEAMS, deployment=first)
    # An edit that changes no label makes the labels be looked at again.
    edited = {A: {"w": definition(threshold(group_by="Name", labels={"x": "{{ 1 }}"}))}}
    [new] = (await run(edited, NO_TEAMS, fired.state, Answers({"x": 9, "y": 9}), deployment="ns/prod")).events
    assert (new.group, new.labels) == (
        {"Name": "y"},
        {"noemata_namespace": "ns", "noemata_deployment": "prod", "x": "1"},
    )


@pytest.mark.parametrize("source", ["table", TIMED_OUT])
async def test_a_team_with_stuck_queries_leaves_slots_to_another_team_and_to_its_own_other_tables(source):
    queue = Queue(8)
    queue.several_teams = queue.several_sources = True

    async def granted(sources, team):
        takes = [asyncio.create_task(queue.take(each, team)) for each in sources]
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        count = sum(take.done() for take in takes)
        for take in takes:
            take.cancel()
        return count

    stuck = await granted([source] * 20, "a")
    assert await granted(["healthy"], "a") == 1
    assert stuck + 1 + await granted(map(str, range(20)), "a") == 6
    assert await granted([source], "b") == await granted([source], None) == 1


def test_manifest_takes_a_teams_folder_off_its_paths_and_no_other_folder(workspace):
    files = {"@frames/a/web/index.frame.json": frame(), "@frames/a/web/index.workflows.json": {"w": CHECK}}

    def paths(*words):
        printed = workspace.noemata("manifest", "--deployment=alerts/prod", "--folder=a/web", *words).stdout
        spec = yaml.safe_load(printed)["spec"]
        assert spec["deploymentRef"] == {"name": "prod", "namespace": "alerts"}
        return {path.rpartition("/")[0] for path in spec["files"]}

    workspace.write(files)
    assert paths("--namespace=a") == {"a/web"}
    workspace.configure(teams=[{"name": "a", "username": "a"}])
    assert (paths("--namespace=a"), paths("--namespace=alerts")) == ({"web"}, {"a/web"})


async def test_a_query_that_names_a_newer_setting_does_not_make_an_old_server_refuse_the_next():
    class OldServer:
        async def query(self, sql, settings, **_):
            if named := DYNAMIC_KEYS.keys() & {*settings, sql}:
                raise ClickHouseError(f"unknown {named}", 47)
            return b"rows"

    executor, deadline = Executor(OldServer(), Config().workflows), asyncio.get_running_loop().time() + 60
    caller = Caller("ref", None, deadline, Usage())
    with pytest.raises(ClickHouseError):
        await executor.send(next(iter(DYNAMIC_KEYS)), "TSV", [caller], deadline)
    assert await executor.send("SELECT 1", "TSV", [caller], deadline) == b"rows"
