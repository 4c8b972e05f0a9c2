"""Detectors with a memory of rows, over windows that overlap an outage."""

from noemata.evaluation.evaluation import Circumstances, Evaluation
from tests.harness.workflows import at, detector, workflow_of

FAST = {"long": "1h", "short": "5m", "burn": 6, "severity": "critical"}
SLOW = {"long": "2h", "short": "30m", "burn": 90, "severity": "critical"}


def burn_rate(*windows):
    fields = {"objective": 0.99, "bad": "countIf(Value = 1)", "total": "count()", "group_by": "Name"}
    return workflow_of(detector("burn_rate", windows=list(windows), initialization={"batch": False}, **fields))


async def timeline(lab, workflow, minutes, outage, state=None):
    """Each event as (minute, its reason or kind)."""
    found, circumstances = [], Circumstances(outages=[(at(outage[0]), at(outage[1]))])
    for minute in minutes:
        evaluation = Evaluation(workflow, time_end=at(minute), state=state, circumstances=circumstances)
        while not (piece := await evaluation.advance(lab.runner, state_id=str(minute), timeout=120)).done:
            pass
        state = piece.state
        found += ((minute, event.reason or event.kind) for event in piece.events)
    return found


async def test_a_slower_tiers_traffic_does_not_resolve_a_burn_rate_in_an_outage(lab):
    await lab.insert(*((minute + 0.5, "a", int(minute >= -10)) for minute in range(-60, 0)))
    assert await timeline(lab, burn_rate(FAST, SLOW), range(17), (0, 10)) == [(0, "firing"), (15, "recovered")]


async def test_a_burn_rate_outlasts_an_outage_longer_than_its_windows(lab):
    await lab.insert((-0.5, "a", 1), (200.5, "a", 1), *[(206.5, "a", 0)] * 3)
    assert await timeline(lab, burn_rate(FAST), [0, 30, 70, 71, 200, 201, 207], (0, 205)) == [
        (0, "firing"),
        (207, "recovered"),
    ]


async def test_a_burn_rates_new_severity_fires_after_the_old_one_resolves(lab):
    await lab.insert((-0.5, "a", 1))
    before = await lab.run(burn_rate(FAST), 0)
    edited = burn_rate(FAST | {"severity": "info"})
    assert await timeline(lab, edited, [1], (0, 0.5), before.state) == [(1, "removed"), (1, "firing")]


async def test_a_silent_key_is_not_forgotten_while_its_lookback_overlaps_an_outage(lab):
    await lab.insert((-1, "a", 1))
    workflow = workflow_of(detector("disappears", group_by="Name", after="2m", lookback="5m"))
    assert await timeline(lab, workflow, range(13), (3, 6)) == [(2, "firing"), (11, "forgotten")]
