"""`appears`, `disappears` and `value_change`, and the batches in which they read."""

import json
import random
import re

import pytest

from noemata.evaluation.evaluation import Evaluation
from noemata.evaluation.state import describe_state
from noemata.support.errors import NoemataError
from noemata.support.times import MINUTE
from tests.harness.workflows import T0, at, brief, detector, emit, frame, query, slices, threshold, workflow_of

KINDS = {"appears": {}, "disappears": {"after": "7m"}, "value_change": {"value": "Value"}}


def sighting(kind, view=None, **fields):
    return workflow_of(step(kind, **fields), view)


def step(kind, **fields):
    return detector(kind, **{"group_by": "Name", "lookback": "1h", **KINDS[kind], **fields})


def windows(lab):
    """The windows read since the last call, in minutes."""
    sent, lab.database.sent = lab.database.sent, []
    bounds = (re.findall(r"toInt64\((\d+)\) AS _time", sql) for sql, _ in sent)
    return [tuple((int(bound) - T0) / MINUTE for bound in pair) for pair in bounds]


def memory(state):
    [only] = describe_state(state)["steps"].values()
    return only["memory"]


async def test_a_key_appears_once_and_again_after_it_is_forgotten(lab):
    await lab.insert((-5, "old", 1), (0.5, "new", 1), (1.5, "new", 1), (1.5, "old", 1), (13.5, "old", 1))
    events = await lab.events(sighting("appears", lookback="10m", summary="{{ first_seen }}"), 0, 15)
    assert brief(events) == [(1, "appeared", "new"), (14, "appeared", "old")]
    assert events[0].summary == "2026-03-01T10:00:30Z"


async def test_a_silent_key_resolves_when_it_is_back_or_forgotten(lab):
    await lab.insert((-1, "back", 1), (3.5, "back", 1), (-1, "gone", 1))
    events = await lab.events(sighting("disappears", after="2m", lookback="5m"), 0, 5)
    assert brief(events) == [
        (2, "firing", "back"),
        (2, "firing", "gone"),
        (4, "resolved", "back"),
        (5, "resolved", "gone"),
    ]
    assert [event.reason for event in events[2:]] == ["recovered", "forgotten"]


async def test_the_latest_value_counts_and_null_and_new_keys_are_silent(lab):
    await lab.insert((-40, "a", 1), (-10, "a", 2), (0.2, "a", 7), (0.8, "a", 3), (1.5, "a", None), (1.5, "b", 5))
    await lab.insert((2.5, "b", 6), (2.5, "b", 8))
    events = await lab.events(sighting("value_change"), 0, 6)
    assert [(*line, event.previous, event.value) for line, event in zip(brief(events), events, strict=True)] == [
        (1, "changed", "a", 2, 3),
        (3, "changed", "b", 5, 8),
    ]


async def test_an_inventory_with_no_timestamp_is_seen_at_each_occurrence(lab):
    await lab.insert((0, "a", 1), (0, "b", 1))
    workflow = sighting("disappears", frame({"from": {"table": "t"}}), after="30s", initialization={"batch": False})
    seeded = await lab.run(workflow, 0)
    await lab.sql("TRUNCATE t")
    await lab.insert((0, "a", 1))
    assert brief((await lab.run(workflow, 1, seeded.state)).events) == [(1, "firing", "b")]


async def test_an_inventorys_value_can_change(lab):
    await lab.insert((0, "a", 1))
    workflow = sighting("value_change", frame({"from": {"table": "t"}}))
    seeded = await lab.run(workflow, 0)
    await lab.insert((0, "a", 2))
    assert [(event.previous, event.value) for event in (await lab.run(workflow, 1, seeded.state)).events] == [(1, 2)]


async def test_late_rows_and_skipped_occurrences_lose_nothing(lab):
    workflow = sighting("appears")
    seeded = await lab.run(workflow, 0)
    await lab.insert((-4, "late", 1), (-6, "too late", 1), (10, "in the gap", 1))
    windows(lab)
    *yields, last = await slices(workflow, lab.runner, 40, seeded.state)
    assert windows(lab) == [(-5, 15), (10, 30), (25, 40)]
    assert [piece.events for piece in yields] == [(), ()]
    assert brief(last.events) == [(40, "appeared", "in the gap"), (40, "appeared", "late")]
    await slices(workflow, lab.runner, 1000, last.state, limit=1)
    assert windows(lab) == [(940, 955)]


@pytest.mark.parametrize(
    ("settings", "initialization", "expected"),
    [
        ({}, {}, [(-60, -45), (-45, -30), (-30, -15), (-15, 0)]),
        ({"default_timerange": "40m"}, {}, [(-60, -20), (-20, 0)]),
        ({"default_timerange": "40m"}, {"max_source_range": "25m"}, [(-60, -35), (-35, -10), (-10, 0)]),
        ({}, {"batch": False}, [(-60, 0)]),
    ],
)
async def test_seeding_yields_after_each_batch_and_emits_nothing(lab, settings, initialization, expected):
    await lab.insert((-50, "a", 1))
    pieces = await slices(
        sighting("disappears", frame(settings=settings), initialization=initialization), lab.runner, 0
    )
    assert windows(lab) == expected
    assert [(piece.done, len(piece.events)) for piece in pieces] == [(end == 0, 0) for _, end in expected]


async def test_after_a_crash_the_next_occurrence_keeps_the_progress_the_width_and_the_horizon(lab):
    await lab.insert((-50, "a", 1), (-5, "a", 2), (-2, "in the horizon", 1), (1, "after it", 1))
    *_, crashed = await slices(sighting("appears"), lab.runner, 0, limit=2)
    assert memory(crashed.state) | {"meaning": "", "seeding": memory(crashed.state)["seeding"] | {"plan": ""}} == {
        "meaning": "",
        "boundary": at(-30),
        "seeding": {"end": at(0), "width": 15 * MINUTE, "plan": ""},
        "keys": {'["a"]': [at(-50), at(-50), False, None, None]},
    }
    windows(lab)
    *_, last = await slices(sighting("appears", summary="a harmless edit"), lab.runner, 3, crashed.state)
    assert windows(lab) == [(-30, -15), (-15, 0), (-5, 3)]
    assert brief(last.events) == [(3, "appeared", "after it")]
    assert memory(last.state)["keys"]['["a"]'][:2] == [at(-50), at(-5)]


@pytest.mark.parametrize(
    "edited",
    [
        sighting("appears", where="Value > 0"),
        sighting("appears", frame(where="Value > 0")),
        sighting("appears", group_by="Zone"),
        sighting("appears", initialization={"max_source_range": "20m"}),
    ],
    ids=["where", "view", "group_by", "width"],
)
async def test_an_edit_discards_progress_that_no_longer_fits(lab, edited):
    *_, crashed = await slices(sighting("appears"), lab.runner, 0, limit=2)
    windows(lab)
    await slices(edited, lab.runner, 3, crashed.state)
    assert windows(lab)[0][0] == 3 - 60


async def test_a_wider_filter_reports_only_what_is_really_new(lab):
    await lab.insert((-30, "old", 0), (0.5, "old", 0), (0.5, "new", 0))
    seeded = await lab.run(sighting("appears", where="Value > 0"), 0)
    assert brief((await lab.run(sighting("appears"), 1, seeded.state)).events) == [(1, "appeared", "new")]


async def test_a_narrower_filter_removes_alerts_and_raises_none(lab):
    await lab.insert((-30, "silent", 0), (-1, "alive", 0))
    *_, before = await lab.occurrences(sighting("disappears"), 0, 1)
    after = await lab.run(sighting("disappears", where="Value > 0"), 10, before.state)
    assert [(event.group["Name"], event.reason) for event in after.events] == [("silent", "removed")]


async def test_a_failed_batch_leaves_the_last_committed_one(lab):
    await lab.insert((-50, "a", 1), (-40, "b", 13))
    result = await lab.run(sighting("appears", where="NOT throwIf(Value = 13)"), 0)
    assert "throwIf" in str(result.error)
    assert (memory(result.state)["boundary"], list(memory(result.state)["keys"])) == (at(-45), ['["a"]'])


async def test_finished_steps_wait_in_memory_while_a_later_one_yields(lab):
    await lab.insert((-0.5, "a", 9))
    steps = [query("q", "SELECT 1 AS a"), emit("q"), threshold(), step("appears", lookback="30m"), emit("q")]
    first, last = await slices(workflow_of(steps), lab.runner, 0)
    assert (first.events, first.open_alerts) == ((), [])
    assert list(describe_state(first.state)["steps"]) == ["@detector/appears(Name)"]
    assert [event.kind for event in last.events] == ["record", "firing", "record"]
    assert len(lab.database.sent) == 4


async def test_each_slice_has_a_fresh_timeout(lab):
    evaluation = Evaluation(sighting("appears"), time_end=at(0), state=None)
    await evaluation.advance(lab.runner, state_id="a", timeout=100)
    await evaluation.advance(lab.runner, state_id="b", timeout=1000)
    assert [round(settings["max_execution_time"], -2) for _, settings in lab.database.sent] == [100, 1000]
    with pytest.raises(NoemataError, match="budget"):
        await evaluation.advance(lab.runner, state_id="c", timeout=0)


async def test_a_finding_that_is_repeated_after_a_yield_keeps_its_id(lab):
    workflow = sighting("appears")
    seeded = await lab.run(workflow, 0)
    await lab.insert((0.5, "a", 1))
    [unpublished] = await slices(workflow, lab.runner, 1, seeded.state, "committed")
    [crashed] = await slices(workflow, lab.runner, 40, seeded.state, "committed", limit=1)
    *_, last = await slices(workflow, lab.runner, 41, crashed.state, "after the yield")
    assert [event.id for event in last.events] == [event.id for event in unpublished.events] != []


@pytest.mark.parametrize("seed", range(8))
async def test_batches_equal_one_whole_query(lab, seed):
    rng = random.Random(seed)
    names = ["", None, *"abcdefghijklmnop"]
    # Half of the rows lie on a whole minute, where batches meet, and many share their instant.
    await lab.insert(*((rng.randrange(-140, 260) / 2, rng.choice(names), rng.choice([1, 2, None])) for _ in range(90)))
    minutes = sorted({0, *rng.sample(range(1, 130), 4)})
    found = 0
    for kind in KINDS:
        whole = sighting(kind, initialization={"batch": False})
        batched = sighting(kind, initialization={"max_source_range": f"{rng.randint(7, 31)}m"})
        expected = actual = None
        for minute in minutes:
            expected = await lab.run(whole, minute, expected and expected.state)
            # A crash after any batch must make no difference.
            *_, crashed = await slices(batched, lab.runner, minute, actual and actual.state, limit=rng.randint(1, 3))
            actual = crashed if crashed.done else await lab.run(batched, minute, crashed.state)
            assert memory(actual.state) == memory(expected.state)
            assert without_ids(actual.events) == without_ids(expected.events)
            found += len(expected.events)
    assert found > 10


def without_ids(events):
    return [json.loads(event.json()) | {"id": ""} for event in events]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_commit_can_wait_while_the_keys_stay_the_same(lab, kind):
    await lab.insert(*((minute + 0.5, "a", 1) for minute in range(-5, 9)), (3.5, "b", 1))
    workflow = sighting(kind)
    committed = state = (await lab.run(workflow, 0)).state
    waits = []
    for minute in range(1, 7):
        [piece] = await slices(workflow, lab.runner, minute, state)
        # As after a crash, which loses what was not committed.
        assert [piece] == await slices(workflow, lab.runner, minute, committed)
        state, committed = piece.state, committed if piece.commit_can_wait else piece.state
        waits.append(piece.commit_can_wait)
    assert waits == [True, True, True, False, True, True]


@pytest.mark.parametrize(
    "workflow",
    [
        sighting("appears", frame({"from": {"table": "t"}})),
        workflow_of([step("appears"), threshold(for_="5m")]),
        workflow_of(
            [step("appears"), query("q", "SELECT _time_end AS t"), {"@expr/workflow_state": {"key": "k", "set": "q"}}]
        ),
    ],
    ids=["inventory", "pending", "stored rows"],
)
async def test_what_cannot_be_read_again_is_committed_at_once(lab, workflow):
    await lab.insert((-0.5, "a", 1), (0.5, "a", 9))
    [piece] = await slices(workflow, lab.runner, 1, (await lab.run(workflow, 0)).state)
    assert (piece.events, piece.commit_can_wait) == ([], False)
