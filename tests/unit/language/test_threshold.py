import asyncio

import pytest

from noemata.evaluation import rendering
from noemata.evaluation.state import UnknownStateFormatError, describe_state, open_alerts, removal_events
from noemata.support.errors import NoemataError
from tests.harness.workflows import Answers, at, brief, frame, slices, threshold, workflow_of

GONE = "no rows"


async def occurrence(workflow, rows, minute, state=None, state_id=None):
    [piece] = await slices(workflow, Answers(rows), minute, state, state_id or f"n{minute}")
    return piece


async def pieces_of(values, **fields):
    """One group's value at each minute from 0."""
    workflow, pieces = workflow_of(threshold(group_by="Name", **fields)), []
    for minute, value in enumerate(values):
        state = pieces[-1].state if pieces else None
        pieces.append(await occurrence(workflow, {} if value == GONE else {"a": value}, minute, state))
    return pieces


@pytest.mark.parametrize(
    ("fields", "values", "expected"),
    [
        ({"above": 5}, [5, 6, 7, 5], ".F.r"),
        ({"at_least": 5}, [4, 5, 4], ".Fr"),
        ({"below": 5}, [5, 4, 5], ".Fr"),
        ({"at_most": 5}, [6, 5, "-inf", "inf"], ".F.r"),
        ({"for": "2m"}, [9, 9, 1, 9, 9, 9, 1], ".....Fr"),
        ({"keep_firing_for": "2m"}, [9, 1, 9, 1, 1, 1], "F....r"),
        ({"recover_at": 3}, [4, 6, 4, 3, 4], ".F.r."),
        ({"recover_at": 3, "for": "1m"}, [6, 4, 6, 6], "...F"),
        ({"having": "count() > 9"}, [(9, 0), (9, 1), (9, 0), (1, 0)], ".F.r"),
        ({"having": "count() > 9", "for": "1m"}, [(9, 1), (9, None), (9, 1), (9, 1)], "...F"),
        ({}, [9, None, 9, "nan", 9, GONE], "FnFnFn"),
        ({"no_data": "keep"}, [None, 9, None, GONE, 1], ".F..r"),
        ({"no_data": "keep", "for": "1m"}, [9, GONE, GONE, 9], "...F"),
        ({"no_data": "fire"}, [GONE, 1, GONE, None, GONE, 1], "...F.r"),
        ({"no_data": "fire", "for": "1m"}, [9, GONE], ".F"),
        ({"keep_firing_for": "1m"}, [9, GONE, GONE], "F.n"),
    ],
)
async def test_timeline(fields, values, expected):
    """F is firing, r is recovered, and n is resolved for no data."""
    letters = {None: "F", "recovered": "r", "no_data": "n"}
    pieces = await pieces_of(values, **fields)
    assert "".join("".join(letters[event.reason] for event in piece.events) or "." for piece in pieces) == expected


async def test_labels_are_fixed_while_the_words_follow_the_value():
    texts = {"summary": "{{ Name }} {{ value }}>{{ bound }} {{ N }}", "labels": {"v": "{{ value }}"}}
    fired, later, ended = await pieces_of([(9, 1), (8, 2), (1, 3)], select={"N": "count()"}, **texts)
    [alert], [still], [resolved] = fired.events, later.open_alerts, ended.events
    assert [each.summary for each in (alert, still, resolved)] == ["a 9>5 1", "a 8>5 2", "a 1>5 3"]
    assert [(each.labels, each.since) for each in (alert, still, resolved)] == [({"v": "9"}, at(0))] * 3
    assert (still.id, resolved.time, resolved.value) == (alert.id, at(2), 1)


async def test_a_failing_template_is_reported_and_the_event_goes_out():
    [piece] = await pieces_of([9], summary="{{ nope }}", attributes={"bad": "{{ 1 / 0 }}", "good": "ok"})
    assert [(event.summary, event.attributes) for event in piece.events] == [(None, {"good": "ok"})]
    assert [error.rpartition("threshold.")[2] for error in piece.template_errors] == [
        "summary: 'nope' is undefined",
        "attributes.bad: division by zero",
    ]


async def test_an_id_depends_on_the_starting_state_and_not_on_the_time():
    workflow = workflow_of(threshold(group_by="Name"))
    first, again, later = [
        (await occurrence(workflow, {"a": value, "b": 9}, minute, state_id=state_id)).events
        for value, minute, state_id in ((9, 0, "x"), (8, 1, "x"), (9, 0, "y"))
    ]
    assert [event.id for event in first] == [event.id for event in again]
    assert len({event.id for event in first + later}) == 4


async def test_most_edits_keep_the_state():
    before = await occurrence(workflow_of(threshold(group_by="Name")), {"a": 9}, 0)
    edited = workflow_of(threshold(group_by="Name", above=10, attributes={"new": "yes"}, severity="info"), name="other")
    [event] = (await occurrence(edited, {"a": 9}, 1, before.state)).events
    assert (event.kind, event.reason, event.attributes) == ("resolved", "recovered", {"new": "yes"})
    assert (event.name, event.severity) == ("w", "warning")


@pytest.mark.parametrize(
    "edited",
    [
        workflow_of({"id": "renamed", **threshold(group_by="Name", no_data="keep")}),
        workflow_of(threshold(group_by="Zone", no_data="keep")),
        workflow_of(threshold(group_by="Name", no_data="keep"), frame(scalars={"Name": "lower(Name)"})),
    ],
    ids=["renamed", "regrouped", "redefined"],
)
async def test_an_edit_that_orphans_alerts_resolves_them(edited):
    before = await occurrence(workflow_of(threshold(group_by="Name", no_data="keep")), {"a": 9, "b": 9}, 0)
    after = await occurrence(edited, {"a": 9}, 1, before.state)
    assert brief(after.events) == [(1, "resolved", "a"), (1, "resolved", "b"), (1, "firing", "a")]
    assert (after.events[0].reason, after.open_alerts) == ("removed", after.events[2:])


async def test_a_dropped_step_resolves_its_alerts():
    steps = [{"id": name, **threshold(group_by="Name", labels={"step": name})} for name in ("one", "two")]
    before = await occurrence(workflow_of(steps), {"a": 9}, 0)
    after = await occurrence(workflow_of(steps[1:]), {"a": 9}, 1, before.state)
    assert [(event.reason, event.labels) for event in after.events] == [("removed", {"step": "one"})]


async def test_many_alerts_leave_the_event_loop_free():
    workflow = workflow_of(threshold(group_by="Name", summary="{{ Name }}"))
    task, turns = asyncio.create_task(occurrence(workflow, dict.fromkeys(map(str, range(5000)), 9), 0)), 0
    while not task.done():
        turns += 1
        await asyncio.sleep(0)
    assert len(task.result().events) == 5000
    assert turns > 1


async def test_kept_groups_count_towards_the_limit():
    workflow = workflow_of(threshold(group_by="Name", no_data="keep", max_instances=2))
    before = await occurrence(workflow, {"a": 9, "b": 9}, 0)
    with pytest.raises(NoemataError, match="more than 2 groups"):
        await occurrence(workflow, {"c": 9}, 1, before.state)


async def test_a_value_that_is_no_number_fails_the_run():
    with pytest.raises(NoemataError, match="must give a number"):
        await pieces_of(["7"])


async def test_state_tells_its_alerts_without_a_definition():
    [piece] = await pieces_of([9])
    assert open_alerts(piece.state) == piece.events
    [event] = removal_events(piece.state, state_id="x", at=at(5))
    assert (event.kind, event.reason, event.time, event.group) == ("resolved", "removed", at(5), {"Name": "a"})
    assert describe_state(piece.state)["steps"]["@detector/threshold(Name)"]["memory"]['["a"]'][:2] == [at(0), True]


@pytest.mark.parametrize("state", [b"", b"noemata-state 2\n{}", b"noemata-state 1\n[]"])
async def test_unknown_state_is_never_taken_for_empty(state):
    with pytest.raises(UnknownStateFormatError):
        open_alerts(state)
    with pytest.raises(UnknownStateFormatError):
        await occurrence(workflow_of(threshold()), {}, 0, state)


async def test_a_label_that_there_was_no_time_for_is_added_by_the_next_run(monkeypatch):
    workflow = workflow_of(threshold(group_by="Name", labels={"team": "{{ Name | upper }}", "first": "{{ value }}"}))
    whole = await occurrence(workflow, {"a": 9}, 0)
    with monkeypatch.context() as patch:
        patch.setattr(rendering, "LABEL_SHARE", 0)
        hurried = await occurrence(workflow, {"a": 8, "b": 8}, 1, whole.state)
    later = await occurrence(workflow, {"a": 7, "b": 7}, 2, hurried.state)
    assert [(event.kind, event.labels) for event in [*hurried.events, *later.events]] == [
        ("firing", {}),
        ("resolved", {}),
        ("firing", {"team": "B", "first": "7"}),
    ]
    assert (await occurrence(workflow, {"a": 6, "b": 6}, 3, later.state)).events == []
