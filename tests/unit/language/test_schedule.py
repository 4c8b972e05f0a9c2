import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noemata.support.times import DAY, HOUR, MINUTE, format_time, parse_time
from noemata.workspace.schedule import Cron, Every
from tests.harness.workflows import at


def instant(text):
    return parse_time(text, relative_to=0)


def test_every_counts_from_the_epoch():
    schedule = Every(interval=7 * MINUTE)
    assert (schedule.latest(15 * MINUTE), schedule.latest(14 * MINUTE)) == (14 * MINUTE, 14 * MINUTE)
    assert schedule.next_after(14 * MINUTE) == 21 * MINUTE


@pytest.mark.parametrize(
    "schedule", [Every(interval=MINUTE, max_occurrences=3), Cron(expression="* * * * *", max_occurrences=3)]
)
def test_the_newest_occurrences_are_caught_up_oldest_first(schedule):
    assert schedule.due(None, at(5.5)) == ([at(5)], 0)
    assert schedule.due(at(5), at(5.5)) == ([], 0)
    assert schedule.due(at(9), at(5.5)) == ([], 0)
    assert schedule.due(at(3), at(5)) == ([at(4), at(5)], 0)
    assert schedule.due(at(0), at(10)) == ([at(8), at(9), at(10)], 7)
    assert schedule.due(at(0) - 3650 * DAY, at(0)) == ([at(-2), at(-1), at(0)], 3650 * 1440 - 3)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-03-28T00:00:00Z", ["2026-03-28T01:30:00Z", "2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]),
        ("2026-10-24T00:00:00Z", ["2026-10-24T00:30:00Z", "2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]),
    ],
    ids=["skipped", "repeated"],
)
def test_a_fixed_time_runs_once_when_the_clocks_change(start, expected):
    schedule = Cron(expression="30 2 * * *", timezone="Europe/Berlin")
    assert list(map(format_time, schedule.between(instant(start), instant(start) + 3 * DAY))) == expected


@pytest.mark.parametrize("start", ["2026-03-28T22:00:00Z", "2026-10-24T22:00:00Z"])
def test_a_frequent_job_never_pauses_when_the_clocks_change(start):
    schedule, first = Cron(expression="*/15 * * * *", timezone="Europe/Berlin"), instant(start)
    assert list(schedule.between(first, first + 6 * HOUR)) == list(range(first, first + 6 * HOUR + 1, 15 * MINUTE))


@settings(max_examples=150)
@given(
    st.sampled_from(["30 2 * * *", "0,30 1-3 * * *", "*/20 * * * *", "15 * * * *", "0 0 * * *", "*/30 2 * * SUN"]),
    st.sampled_from(
        [
            ("Europe/Berlin", "2026-03-29T01:00:00Z"),
            ("Europe/Berlin", "2026-10-25T01:00:00Z"),
            ("America/Havana", "2026-03-08T05:00:00Z"),
            ("America/Havana", "2026-11-01T05:00:00Z"),
            ("Australia/Lord_Howe", "2026-04-04T15:00:00Z"),
        ]
    ),
    st.integers(-3 * HOUR, 3 * HOUR) | st.integers(-12, 12).map(lambda quarters: quarters * 15 * MINUTE),
)
def test_all_ways_of_asking_agree_around_a_change_of_the_clocks(expression, change, offset):
    schedule, now = Cron(expression=expression, timezone=change[0]), instant(change[1]) + offset
    everything = list(schedule.between(now - 15 * DAY + 1, now + 15 * DAY))
    assert schedule.latest(now) == max(each for each in everything if each <= now)
    assert schedule.next_after(now) == min(each for each in everything if each > now)
    assert schedule.count(now - 15 * DAY, now + 15 * DAY) == len(everything)
