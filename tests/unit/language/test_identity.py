"""An alert's labels: where they come from, and what an edit or an upgrade does to them."""

import json

import pytest

from noemata.alerts.identity import identity_of, labels_of
from tests.harness.workflows import REF, at, detector, emit, frame, query, threshold, workflow_of
from tests.unit.language.runs import Runs

BREACH = {"a": 9}


def step(**fields):
    return threshold(**{"group_by": "Name", **fields})


def believed(*batches):
    """What a receiver that goes by labels has open after these events."""
    latest = {identity_of(event): event.kind for events in batches for event in events}
    return {identity for identity, kind in latest.items() if kind == "firing"}


def first_release_state(*keys, labels=None):
    alert = {"workflow": REF, "name": "w", "title": "w", "kind": "firing", "time": at(0), "severity": "warning"}
    alert |= {"group": {"Name": "a"}, "since": at(0), "value": 9, "labels": labels or {}}
    steps = {
        f"{key}@detector/threshold(Name)": {
            "memory": {'["a"]': [at(0), True, None]},
            "alerts": {'["a"]': {"id": f"id {key}", **alert}},
            "refreshed": at(0),
        }
        for key in keys
    }
    return b"noemata-state 1\n" + json.dumps({"steps": steps}).encode()


async def test_external_labels_give_way_to_the_workflows_own():
    runs = Runs(workflow_of(step(labels={"the.team": "own"})))
    external = {"env": "prod", "the_team": "other", "Name": "other"}
    events = [*await runs.at(0, BREACH, external_labels=external), *await runs.at(1, {}, external_labels=external)]
    assert [event.labels for event in events] == [{"env": "prod", "the.team": "own"}] * 2
    assert labels_of(events[0])["Name"] == "a"


@pytest.mark.parametrize(
    ("one", "other", "label"),
    [
        (step(), step(above=7), "step"),
        (step(labels={"t": "x"}), step(labels={"t": "{{ Name }}"}), "step"),
        (step(labels={"t": ""}), step(), "step"),
        (step(), emit("q", key="Name"), "step"),
        (step(), detector("burn_rate", objective=0.9, bad="1", total="1", group_by="Name"), "step"),
        (step(labels={"step": "x"}), step(labels={"step": "x"}), "noemata_step"),
        (step(), step(severity="critical"), None),
        (step(), step(group_by="Zone"), None),
        (step(), step(labels={"t": "x"}), None),
        (step(labels={"t": "x"}), step(labels={"t": "xy"}), None),
        (step(labels={"t": "x{{ Name }}"}), step(labels={"t": "y{{ Name }}"}), None),
    ],
)
def test_only_steps_that_could_collide_get_a_step_label(one, other, label):
    plan = workflow_of([query("q", "SELECT 1"), one, other, step(severity="info")]).plan
    assert [each.step_label for each in plan.steps] == [None, label, label, None]


async def test_one_steps_recovery_leaves_the_others_alert_open():
    runs = Runs(workflow_of([{"id": "low", **step()}, {"id": "high", **step(above=7)}]))
    fired = await runs.at(0, BREACH)
    assert [event.labels for event in fired] == [{"step": "low"}, {"step": "high"}]
    assert believed(fired, await runs.at(1, {"a": 6})) == {identity_of(fired[0])}


@pytest.mark.parametrize(
    ("edited", "external", "difference"),
    [
        (workflow_of(step(for_="1m", severity="critical")), {}, {"severity": "critical"}),
        (workflow_of(step(for_="1m", labels={"team": "x"})), {}, {"team": "x"}),
        (workflow_of(step(for_="1m", labels={"v": "{{ value }}"})), {}, {"v": "8"}),
        (workflow_of(step(for_="1m"), name="other"), {}, {"alertname": "other"}),
        (workflow_of(step(for_="1m")), {"env": "prod"}, {"env": "prod"}),
    ],
)
async def test_an_edit_resolves_the_old_alert_and_fires_the_new_at_once(edited, external, difference):
    runs = Runs(workflow_of(step(for_="1m")))
    await runs.at(0, BREACH)
    [old] = await runs.at(1, BREACH)
    runs.workflow = edited
    resolved, new = await runs.at(1.1, {"a": 8}, external_labels=external)
    assert (resolved.reason, labels_of(resolved)) == ("removed", labels_of(old))
    assert (new.kind, new.value, labels_of(new)) == ("firing", 8, labels_of(old) | difference)
    assert (runs.last.open_alerts, len({old.id, resolved.id, new.id})) == ([new], 3)
    assert await runs.at(3, {"a": 7}, external_labels=external) == []


async def test_an_edit_reaches_an_alert_that_has_no_rows():
    runs = Runs(workflow_of(step(no_data="keep", labels={"v": "{{ value }}", "gone": "x"})))
    await runs.at(0, BREACH)
    runs.workflow = workflow_of(step(no_data="keep", labels={"v": "{{ value }}"}))
    _, new = await runs.at(1, {})
    assert (new.labels, new.value) == ({"v": "9"}, 9)


async def test_a_param_is_an_edit_only_where_a_label_shows_it():
    def with_params(**params):
        labels = {"team": "{{ params.team }}", "v": "{{ value }}"}
        return workflow_of(step(labels=labels), frame(params={name: {"default": v} for name, v in params.items()}))

    runs = Runs(with_params(team="x", other="1"))
    await runs.at(0, BREACH)
    runs.workflow = with_params(team="x", other="2")
    assert await runs.at(1, {"a": 8}) == []
    runs.workflow = with_params(team="y", other="2")
    assert [event.labels for event in await runs.at(2, {"a": 7})] == [{"team": "x", "v": "9"}, {"team": "y", "v": "7"}]


async def test_steps_that_swap_severities_leave_both_alerts_open():
    runs = Runs(workflow_of([step(severity="critical"), step()]))
    fired = await runs.at(0, BREACH)
    runs.workflow = workflow_of([step(), step(severity="critical")])
    assert believed(fired, await runs.at(1, BREACH)) == believed(fired)


async def test_adding_or_dropping_a_twin_step_does_not_page_again():
    runs = Runs(workflow_of(step()))
    await runs.at(0, BREACH)
    runs.workflow = workflow_of([step(), {"id": "twin", **step()}])
    assert [(event.kind, event.labels) for event in await runs.at(1, BREACH)] == [("firing", {"step": "twin"})]
    runs.workflow = workflow_of({"id": "twin", **step(labels={"blank": ""})})
    assert [(event.kind, event.labels) for event in await runs.at(2, BREACH)] == [("resolved", {})]


async def test_an_upgrade_changes_no_label_and_a_later_edit_does():
    labels = {"team": "x", "name": "{{ Name }}", "v": "{{ value }}"}
    state = first_release_state("", labels={"team": "x", "name": "a", "v": "9"})
    runs = Runs(workflow_of(step(labels=labels)), state)
    assert (await runs.at(1, {"a": 8}), runs.last.open_alerts[0].labels["v"]) == ([], "9")
    runs.workflow = workflow_of(step(labels=labels | {"v": "{{ value + 100 }}"}))
    assert [event.labels["v"] for event in await runs.at(2, {"a": 8})] == ["9", "108"]


@pytest.mark.parametrize(
    "fields", [{"severity": "info"}, {"labels": {}}, {"labels": {"team": "y"}}, {"labels": {"team": "{{ Name }}"}}]
)
async def test_an_edit_together_with_the_upgrade_is_noticed(fields):
    runs = Runs(workflow_of(step(**{"labels": {"team": "x"}} | fields)), first_release_state("", labels={"team": "x"}))
    assert await runs.kinds(1, BREACH) == ["removed", "firing"]


async def test_alerts_that_collided_before_the_upgrade_resolve_with_the_last_of_them():
    steps = [{"id": "low", **step()}, {"id": "high", **step(above=7)}]
    runs = Runs(workflow_of(steps), first_release_state("low ", "high "))
    assert await runs.at(1, BREACH) == []
    assert (await runs.at(2, {"a": 6}), len(runs.last.open_alerts)) == ([], 1)
    assert [(event.reason, event.labels) for event in await runs.at(3, {"a": 1})] == [("recovered", {})]
    assert [event.labels for event in await runs.at(4, {"a": 6})] == [{"step": "low"}]
