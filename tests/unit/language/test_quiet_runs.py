"""State changes only when there is something to remember, and keeps nothing for ever."""

import pytest

from noemata.evaluation.state import EMPTY_STATE, describe_state
from tests.harness.workflows import catalog_of, frame, threshold, workflow_of
from tests.unit.language.runs import Runs

DAY = 24 * 60


async def test_a_threshold_with_no_breach_remembers_nothing():
    runs = Runs(workflow_of([threshold(group_by="Name"), threshold(group_by="Name", for_="5m")]))
    for minute, value in enumerate([1, 2, 9, 1, 1]):
        await runs.at(minute, {"a": value})
        assert (runs.state == EMPTY_STATE) == (value < 5)


@pytest.mark.parametrize("fields", [{}, {"for_": "1h"}, {"summary": "{{ value }}", "labels": {"v": "{{ value }}"}}])
async def test_a_steady_breach_changes_nothing(fields):
    runs = Runs(workflow_of(threshold(group_by="Name", **fields)))
    await runs.at(0, {"a": 9, "b": 7.5})
    for minute in range(1, 5):
        assert (await runs.at(minute, {"b": 7.5, "c": minute, "a": 9}), runs.changed) == ([], False)


async def test_a_moving_value_is_stored_once_a_minute():
    runs, seen = Runs(workflow_of(threshold(group_by="Name"))), []
    for minute, value in [(0, 6), (0.5, 7), (1, 8), (1.5, 9), (2, 8), (2.25, 10), (3, 11)]:
        await runs.at(minute, {"a": value})
        seen.append((runs.changed, runs.last.open_alerts[0].value))
    assert seen == [(True, 6), (False, 6), (True, 8), (False, 8), (False, 8), (True, 10), (False, 10)]


@pytest.mark.parametrize("no_data", ["keep", "fire"])
async def test_a_vanished_group_is_forgotten_after_a_week(no_data):
    runs = Runs(workflow_of(threshold(group_by="Name", no_data=no_data)))
    await runs.at(0, {"a": 9})
    await runs.at(1, {})
    assert (await runs.kinds(7 * DAY, {}), runs.changed) == ([], False)
    assert (await runs.kinds(7 * DAY + 1, {}), runs.state) == (["forgotten"], EMPTY_STATE)


async def test_any_row_starts_the_wait_to_be_forgotten_again():
    runs = Runs(workflow_of(threshold(group_by="Name", no_data="keep", forget_after="2m")))
    timeline = [{"a": 9}, {}, {}, {"a": None}, {"a": None}, {"a": None}, {}, {}, {}]
    assert [await runs.kinds(minute, rows) for minute, rows in enumerate(timeline)] == [
        ["firing"],
        *[[]] * 7,
        ["forgotten"],
    ]


def by_zone():
    files = {
        "@frames/{Zone}/index.frame.json": frame(params={"Zone": {"type": "String"}}),
        "@frames/{Zone}/index.workflows.json": {"w": {"schedule": False, "execute": threshold(group_by="Name")}},
    }
    return catalog_of(files).find("w")


async def test_params_that_are_no_longer_run_are_forgotten():
    runs = Runs(by_zone())
    await runs.at(0, {"a": 9}, {"Zone": "old"})
    await runs.at(0, {"a": 9}, {"Zone": "used"})
    await runs.at(0, {"a": 1}, {"Zone": "healthy"})
    assert len(describe_state(runs.state)["steps"]) == 2
    for zone in ("old", "used"):
        assert (await runs.at(60, {"a": 9}, {"Zone": zone}), runs.changed) == ([], False)
    assert await runs.at(35 * DAY, {"a": 9}, {"Zone": "used"}) == []
    [event] = await runs.at(36 * DAY, {"a": 9}, {"Zone": "used"})
    assert (event.reason, event.labels) == ("forgotten", {"Zone": "old"})
    assert (await runs.kinds(100 * DAY, {"a": 1}, {"Zone": "used"}), runs.state) == (["recovered"], EMPTY_STATE)
