import pytest

from noemata.evaluation.explain import workflow_sql
from noemata.support.errors import UsageError
from noemata.support.times import HOUR, MINUTE
from noemata.workspace.frames import MAX_FRAME_DEPTH
from tests.harness.workflows import FRAME, T0, TABLE, WORKFLOWS, catalog_of, definition, detector, frame, threshold

CHECKS = {"w": definition(threshold())}
BY_NAME = frame(params={"Name": {"type": "String"}})


def over(table):
    return frame({"from": {"table": table}, "timestamp": "Timestamp"})


def child(parent, **fields):
    return frame({"from": {"frame": parent}}, **fields)


def sql_of(files, ref="w"):
    return workflow_sql(catalog_of(files).find(ref), T0)[0][1]


@pytest.mark.parametrize(
    ("path", "table"),
    [
        ("a/foo", "stem"),
        ("a/index", "folder"),
        ("a/bar", "folder"),
        ("a/b/c/d/bar", "dynamic"),
        ("a/redis/bar", "literal"),
        ("a/redis/deep/bar", "deep"),
        ("z/bar", "root"),
    ],
)
def test_a_workflow_borrows_by_stem_and_then_by_route(path, table):
    named = {"params": {"Name": {}}}
    files = {
        FRAME: over("root"),
        "@frames/a/index.frame.json": over("folder"),
        "@frames/a/foo.frame.json": over("stem"),
        "@frames/a/{Name}.frame.json": over("dynamic") | named,
        "@frames/a/{Name}/deep.frame.json": over("deep") | named,
        "@frames/a/redis.frame.json": over("literal"),
        f"@frames/{path}.workflows.json": CHECKS,
    }
    assert f"FROM `{table}`" in sql_of(files)


def test_a_broken_frame_is_not_passed_over_for_the_one_above():
    catalog = catalog_of({FRAME: frame(), "@frames/a/index.frame.json": b"{", "@frames/a/x.workflows.json": CHECKS})
    assert "its frame is invalid: @frames/a/index.frame.json" in catalog.invalid["@frames/a/x.workflows.json#w"]


def test_a_concrete_route_gives_the_param_as_text():
    files = {"@frames/s/{Name}.frame.json": BY_NAME, "@frames/s/o'x OR 1/c.workflows.json": CHECKS}
    assert "_source.`Name` = 'o\\'x OR 1'" in sql_of(files)


def test_only_an_unscheduled_workflow_may_stand_under_a_dynamic_route():
    path = "@frames/s/{Name}/c.workflows.json"
    catalog = catalog_of(
        {"@frames/s/{Name}.frame.json": BY_NAME, path: CHECKS | {"manual": definition(threshold(), schedule=False)}}
    )
    assert 'param "Name"' in catalog.invalid[f"{path}#w"]
    manual = catalog.find("manual")
    assert (manual.schedule, manual.params) == (None, {"Name": None})
    assert "= 'redis'" in workflow_sql(manual.planned_for({"Name": "redis"}), T0)[0][1]
    with pytest.raises(UsageError, match='needs a value for the param "Name"'):
        manual.plan_for({})
    with pytest.raises(UsageError, match='did you mean "Name"'):
        manual.plan_for({"name": "x"})


def test_a_child_inherits_everything_and_replaces_scalars_inside_its_parents():
    files = {
        "@frames/@pack/base.frame.json": frame(
            TABLE | {"where": "a > 1"},
            {"Limit": "100", "Over": "countIf(Value > Limit)", "Unused": "broken"},
            {"sql": "Zone = {z:String}", "parameters": {"z": "eu"}},
            settings={"default_timerange": "1h", "max_staleness": "2m"},
        ),
        FRAME: child("@pack/base", scalars={"Limit": "5"}, where="b > 2"),
        WORKFLOWS: {"w": definition(detector("threshold", value="Over", above=0, where="c > 3"))},
    }
    sql = sql_of(files)
    for part in ("(5) AS `Limit`", "(a > 1)", "(b > 2)", "(c > 3)", "Zone = 'eu'", f"toInt64({T0 - HOUR})"):
        assert part in sql
    assert "Unused" not in sql
    assert catalog_of(files).find("w").plan.steps[0].view.max_staleness == 2 * MINUTE


@pytest.mark.parametrize("parent", ["@frames/s/redis", {"name": "s/{Name}", "params": {"Name": "redis"}}])
def test_a_child_can_give_its_parents_param(parent):
    assert "= 'redis'" in sql_of({"@frames/s/{Name}.frame.json": BY_NAME, FRAME: child(parent), WORKFLOWS: CHECKS})


def test_a_step_picks_one_of_several_tables():
    tables = [TABLE | {"as": "spans"}, {"as": "logs", "from": {"table": "other.logs"}, "where": "Level > 3"}]
    steps = {"first": definition(threshold()), "second": definition(threshold(table="logs"))}
    files = {"@frames/base.frame.json": {"view": {"tables": tables}}, FRAME: child("base"), WORKFLOWS: steps}
    assert "FROM `t`" in sql_of(files, "first")
    assert "FROM `other`.`logs` AS _source\nWHERE (Level > 3)\n" in sql_of(files, "second")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({FRAME: child("b"), "@frames/b.frame.json": child("@frames")}, "cycle"),
        ({FRAME: child("servces"), "@frames/services.frame.json": frame()}, 'did you mean "@frames/services"'),
        ({FRAME: child("a"), "@frames/a.frame.json": frame(), "@frames/a/index.frame.json": frame()}, "same route"),
        ({FRAME: child({"name": "a", "params": {"x": 1}}), "@frames/a.frame.json": frame()}, "no such param"),
        ({FRAME: child("s/x"), "@frames/s/{Name}.frame.json": frame()}, 'declare "Name"'),
        ({FRAME: child("s/x"), "@frames/s/{N}.frame.json": frame(params={"N": {"type": "UInt8"}})}, "fits UInt8"),
        ({FRAME: {"view": {"tables": [TABLE, TABLE]}}}, '"as" name'),
        ({FRAME: frame({"from": {"table": "t", "sql": "SELECT 1"}})}, "exactly one"),
        ({FRAME: frame({"from": {"table": "t"}}, settings={"max_staleness": "1m"})}, '"timestamp"'),
        ({FRAME: frame(scalars={"_time_end": "1"})}, "is taken"),
        ({FRAME: frame(TABLE | {"timestamp": "Timestamp "})}, "timestamp: 'Timestamp ' is empty, or has a space"),
        ({FRAME: {"page": {}}}, 'has no "view"'),
        ({}, "needs a frame"),
    ],
)
def test_a_frames_fault_is_named(files, message):
    assert message in catalog_of(files | {WORKFLOWS: CHECKS}).invalid[f"{WORKFLOWS}#w"]


def test_the_depth_of_frames_is_limited():
    files = {f"@frames/f{n}.frame.json": child(f"f{n - 1}") if n > 1 else frame() for n in range(1, 2000)}
    files |= {f"@frames/f{n}.workflows.json": CHECKS for n in (MAX_FRAME_DEPTH, MAX_FRAME_DEPTH + 1, 1999)}
    catalog = catalog_of(files)
    assert list(catalog.workflows) == [f"@frames/f{MAX_FRAME_DEPTH}.workflows.json#w"]
    assert ["deeper than the limit" in message for message in catalog.invalid.values()] == [True, True]
