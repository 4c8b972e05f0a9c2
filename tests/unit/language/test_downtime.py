"""Missed occurrences, and windows that overlap an outage."""

import pytest

from noemata.support.times import MINUTE
from tests.harness.workflows import at, threshold, workflow_of
from tests.unit.language.runs import Runs, Ungrouped

OUTAGE = [(at(0.5), at(2.5))]


async def first_event(runs, start, gap, value):
    """Minutes from the end of the gap."""
    for minute in range(30):
        if await runs.at(start + gap + minute, {"a": value}, gap=0 if minute else gap * MINUTE):
            return minute
    return None


@pytest.mark.parametrize(
    ("seen", "gap", "wait"), [(1, 30, 9), (6, 30, 4), (10, 30, 1), (6, 60, 4), (6, 61, 10), (10, 24 * 60, 10)]
)
async def test_a_gap_does_not_count_towards_for(seen, gap, wait):
    runs = Runs(workflow_of(threshold(group_by="Name", for_="10m")))
    for minute in range(seen):
        assert await runs.at(minute, {"a": 9}) == []
    assert await first_event(runs, seen, gap, 9) == wait


async def test_a_gap_before_every_run_does_not_keep_an_alert_pending():
    runs = Runs(workflow_of(threshold(group_by="Name", for_="2m")))
    kinds = [await runs.kinds(10 * run, {"a": 9}, gap=9 * MINUTE) for run in range(4)]
    assert kinds == [[], [], [], ["firing"]]


async def test_a_firing_alert_outlasts_any_gap():
    runs = Runs(workflow_of(threshold(group_by="Name", for_="1m")))
    assert [await runs.kinds(minute, {"a": 9}) for minute in (0, 1)] == [[], ["firing"]]
    assert (await runs.at(9000, {"a": 9}, gap=8998 * MINUTE), runs.changed) == ([], False)


@pytest.mark.parametrize(("gap", "wait"), [(30, 3), (120, 5)])
async def test_a_gap_does_not_count_towards_keep_firing_for(gap, wait):
    runs = Runs(workflow_of(threshold(group_by="Name", keep_firing_for="5m")))
    for minute, value in enumerate([9, 1, 1]):
        await runs.at(minute, {"a": value})
    assert await first_event(runs, 3, gap, 1) == wait


@pytest.mark.parametrize("rows", [{}, {"a": None}], ids=["missing", "null"])
async def test_lack_of_rows_resolves_only_once_the_window_is_past_the_outage(rows):
    runs = Runs(workflow_of(threshold(group_by="Name")))
    await runs.at(0, {"a": 9})
    assert [await runs.kinds(minute, rows, outages=OUTAGE) for minute in (1, 2, 3, 4)] == [[], [], [], ["no_data"]]


async def test_a_count_over_no_rows_resolves_nothing_in_an_outage():
    runs = Runs(workflow_of(threshold(value="count()")))
    await runs.at(0, Ungrouped(9))
    assert (await runs.kinds(2, Ungrouped(None), outages=OUTAGE), runs.changed) == ([], False)
    assert await runs.kinds(4, Ungrouped(None), outages=OUTAGE) == ["recovered"]


async def test_a_pending_alert_outlasts_an_outage():
    runs = Runs(workflow_of(threshold(group_by="Name", for_="2m")))
    timeline = [{"a": 9}, {}, {}, {"a": 9}]
    kinds = [await runs.kinds(minute, rows, outages=OUTAGE) for minute, rows in enumerate(timeline)]
    assert kinds == [[], [], [], ["firing"]]


async def test_values_still_resolve_and_fire_in_an_outage():
    runs = Runs(workflow_of(threshold(group_by="Name", no_data="fire")))
    await runs.at(0, {"a": 9})
    assert await runs.kinds(1, {"a": 1, "b": 9, "c": None}, outages=OUTAGE) == ["recovered", "firing", "firing"]
    silence = Runs(workflow_of(threshold(value="count()", below=1)))
    assert await silence.kinds(1, Ungrouped(None), outages=OUTAGE) == ["firing"]


async def test_no_group_is_forgotten_in_an_outage():
    runs = Runs(workflow_of(threshold(group_by="Name", no_data="keep", forget_after="1m")))
    await runs.at(-1, {"a": 9})
    assert [await runs.kinds(minute, {}, outages=OUTAGE) for minute in range(5)] == [[], [], [], [], ["forgotten"]]
