import json
from base64 import b64encode

import pytest

from noemata.evaluation.state import EMPTY_STATE, describe_state
from tests.harness.workflows import (
    WORKFLOWS,
    brief,
    catalog_of,
    definition,
    emit,
    frame,
    query,
    threshold,
    workflow_of,
)

both_engines = pytest.mark.parametrize("lab", ["server", "embedded"], indirect=True)


def load(key="k", **columns):
    return {"id": "before", "@expr/workflow_state": {"key": key, "columns": columns}}


def store(source, key="k"):
    return {"@expr/workflow_state": {"key": key, "set": source}}


@both_engines
async def test_stored_rows_are_a_table_at_the_next_occurrence(lab):
    await lab.insert((0.5, "a", 1), (0.5, "b", 1), (1.5, "b", 1))
    steps = [
        load(Name="String"),
        query("current", "SELECT DISTINCT Name FROM view", window="1m"),
        query("gone", "SELECT Name FROM before WHERE Name NOT IN current"),
        emit("gone", key="Name", summary="{{ Name }} left"),
        store("current"),
    ]
    events = await lab.events(workflow_of(steps), 1, 4)
    assert brief(events) == [(2, "record", "a"), (3, "record", "b")]
    assert events[0].summary == "a left"


@both_engines
async def test_a_hundred_thousand_rows_keep_their_types_and_values(lab):
    rows = """SELECT number AS `a n`, sqrt(number) / 7 AS f, if(number % 2, NULL, reinterpretAsString(number)) AS s,
        toDateTime64(number, 9, 'Asia/Tokyo') + toIntervalNanosecond(1) AS t, map('k', [toUInt256(number)]) AS m,
        CAST(1, 'Enum8(\\'a, b\\' = 1)') AS e, toLowCardinality('x') AS l FROM numbers(100000)"""
    digest = "SELECT count() AS n, sum(cityHash64(toString(tuple(*)))) AS hash, any(toTypeName(tuple(*))) AS types FROM"
    steps = [query("big", rows), query("carried", f"{digest} big"), query("direct", f"{digest} ({rows})")]
    steps += (emit(name, key=["n", "hash", "types"]) for name in ("carried", "direct"))
    result = await lab.run(workflow_of(steps), 0)
    assert result.error is None
    carried, direct = result.events
    assert (carried.group, carried.group["n"]) == (direct.group, 100_000)


async def test_view_has_the_window_the_filters_and_the_row_level_scalars(lab):
    await lab.sql("ALTER TABLE t ADD COLUMN Upper String MATERIALIZED upper(Zone)")
    await lab.insert((-20, "a", 1), (0.5, "a", 2, "eu"), (0.5, "b", 3), (1, "a", 4))
    scalars = {"Value": "Value * 10", "Next": "Value + 1", "Peak": "max(Value)", "Twice": "Peak * 2"}
    steps = [query("q", "SELECT * EXCEPT Timestamp FROM view"), store("q")]
    result = await lab.run(workflow_of(steps, frame(scalars=scalars, where="Name = 'a'")), 1)
    stored = describe_state(result.state)["tables"]["k"]
    assert [dict(zip(stored["columns"], row, strict=True)) for row in stored["rows"]] == [
        {"Name": "a", "Zone": "eu", "Upper": "EU", "Value": 20, "Next": 21}
    ]


async def test_a_query_needs_no_frame_and_equal_rows_get_their_own_ids(lab):
    steps = [query("q", "WITH one AS (SELECT 1 AS value) SELECT * FROM one UNION ALL SELECT * FROM one;"), emit("q")]
    first, second = (await lab.run(catalog_of({WORKFLOWS: {"w": definition(steps)}}).find("w"), 0)).events
    assert (first.kind, first.value, first.group) == ("record", 1, {})
    assert first.id != second.id


async def test_detectors_and_steps_read_each_other(lab):
    await lab.insert((0.5, "a", 9), (0.5, "b", 9))
    steps = [
        query("watched", "SELECT 'a' AS Name"),
        {"id": "hot", **threshold(group_by="Name", where="Name IN watched")},
        query("fired", "SELECT Name, toFloat64(value) * 2 AS Value FROM hot WHERE kind = 'firing'"),
        threshold(table="fired", above=10, severity="critical"),
    ]
    result = await lab.run(workflow_of(steps), 1)
    assert [(event.group, event.value) for event in result.events] == [({"Name": "a"}, 9), ({}, 18)]


async def test_a_renamed_key_leaves_the_old_one_carried(lab):
    before = await lab.run(workflow_of([query("q", "SELECT 1 AS a"), store("q", "old")]), 0)
    after = await lab.run(workflow_of([query("q", "SELECT 2 AS a"), store("q", "new")]), 1, before.state)
    assert {key: table["rows"] for key, table in describe_state(after.state)["tables"].items()} == {
        "old": [[1]],
        "new": [[2]],
    }


async def test_a_missing_column_is_named(lab):
    before = await lab.run(workflow_of([query("q", "SELECT 1 AS name"), store("q")]), 0)
    assert 'no column "b"' in str((await lab.run(workflow_of(load(b="String")), 1, before.state)).error)
    misspelt = workflow_of([query("q", "SELECT 1 AS name"), emit("q", key="nmae")])
    assert 'did you mean "name"' in str((await lab.run(misspelt, 0)).error)


@both_engines
@pytest.mark.parametrize("value", ["toUInt8(9 + number)", "concat(toString(number), '\\n')"])
async def test_a_row_whose_last_byte_is_a_line_feed_reaches_the_next_step(lab, value):
    steps = [
        query("made", f"SELECT {value} AS v FROM numbers(3)"),
        query("kept", f"SELECT v FROM made WHERE v IN (SELECT {value} FROM numbers(3))"),
        emit("kept", key="v"),
    ]
    assert len(await lab.events(workflow_of(steps), 1, 1)) == 3


async def test_the_same_rows_in_another_order_change_no_state(lab):
    async def stored(values, state=None, order=""):
        steps = [query("q", f"SELECT arrayJoin({values}) AS v {order}"), store("q")]
        return (await lab.run(workflow_of(steps), 0, state)).state

    first = await stored([1, 2, 3])
    assert await stored([3, 1, 2], first) == first
    assert describe_state(await stored([3, 1, 1], first))["tables"]["k"]["rows"] == [[3], [1], [1]]
    assert describe_state(await stored([1, 2, 3], first, "ORDER BY v DESC"))["tables"]["k"]["rows"] == [[3], [2], [1]]
    assert await stored("emptyArrayUInt8()", first) == EMPTY_STATE


async def test_the_tables_of_params_that_are_no_longer_run_are_dropped(lab):
    steps = [query("q", "SELECT {Zone:String} AS v"), store("q")]
    files = {
        "@frames/{Zone}/index.frame.json": frame(params={"Zone": {"type": "String"}}),
        "@frames/{Zone}/index.workflows.json": {"w": {"schedule": False, "execute": steps}},
    }
    workflow, state, kept = catalog_of(files).find("w"), None, []
    for day, zone in [(0, "old"), (35, "new"), (36, "new")]:
        state = (await lab.run(workflow, day * 24 * 60, state, params={"Zone": zone})).state
        kept.append([table["rows"][0][0] for table in describe_state(state)["tables"].values()])
    assert kept == [["old"], ["old", "new"], ["new"]]


@both_engines
@pytest.mark.parametrize(
    ("kind", "values", "data"),
    [
        ("UInt8", [9, 10, 11], b"\x09\x0b"),
        ("String", ["a\n", "b"], b"\x02a\x01b"),
        ("DateTime('UTC')", ["1975-04-27T19:22:40Z"], b"\0\0\0"),
        ("String", ["\\xff"], b"\x01\xff"),
    ],
    ids=["number", "text", "time", "intact"],
)
async def test_rows_that_the_first_release_cut_short_are_mended(lab, kind, values, data):
    table = {"names": ["v"], "types": [kind], "values": [[v] for v in values], "data": b64encode(data).decode()}
    state = b"noemata-state 1\n" + json.dumps({"tables": {"k": table}}).encode()
    workflow = workflow_of([load(v=kind), query("q", "SELECT v FROM before"), emit("q", key="v")])
    for minute in (0, 1):
        result = await lab.run(workflow, minute, state)
        assert (result.error, [event.group["v"] for event in result.events]) == (None, values)
        state = result.state
    assert result.usage.queries == 1
