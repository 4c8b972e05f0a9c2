"""Rules that depend on time, on a clock of the test's own, and the rules of the config."""

import pytest

from noemata.delivery.active_alerts import Ledger
from noemata.delivery.destinations.alert_format import alert_of
from noemata.server.login import MAX_FAILURES, WINDOW_SECONDS, FailureLimit
from noemata.server.refusals import RequestError
from noemata.support.errors import UsageError
from noemata.support.times import format_time
from tests.harness.samples import REF, firing, resolved


@pytest.mark.parametrize(
    ("kind", "attempt"),
    [
        ("user at address", lambda _: ("alice", "a")),
        ("user", lambda number: ("alice", f"address {number}")),
        ("address", lambda number: (f"user {number}", "a")),
    ],
)
def test_guessing_is_stopped_for_a_minute(kind, attempt):
    now = 0
    limit = FailureLimit(lambda: now)
    for number in range(MAX_FAILURES[kind]):
        limit.check(*attempt(number))
        limit.count(*attempt(number))
    now = 20
    with pytest.raises(RequestError) as refused:
        limit.check(*attempt(-1))
    assert (refused.value.status, refused.value.headers) == (429, {"Retry-After": "40"})
    limit.check("bob", "b")
    now = WINDOW_SECONDS
    limit.check(*attempt(-1))


def test_an_alert_that_is_never_committed_is_not_resent_for_ever():
    ledger, committed, stray = Ledger(), firing("committed"), firing("stray")
    ledger.hold(REF, [committed], at=0)
    for event in (stray, firing("committed", id="found again")):
        ledger.note(event, at=10)
    ledger.sweep(20, 0, left_before=20, emitted_before=5, forget_before=0)
    assert (ledger.is_open(committed), ledger.is_open(stray)) == (True, True)
    ledger.sweep(30, 0, left_before=30, emitted_before=15, forget_before=0)
    assert (ledger.is_open(committed), ledger.is_open(stray)) == (True, False)
    ledger.sweep(40, 0, left_before=40, emitted_before=40, forget_before=35)
    assert [ledger.latest(key) for key in ledger.keys(resolved_after=0)] == [committed]


def test_a_resolution_ends_in_the_past_even_on_a_clock_that_is_behind():
    event = resolved(firing(since=10**13))
    alert = alert_of(event, now=event.time, lasts=0, public_url=None)
    assert alert["startsAt"] == alert["endsAt"] == format_time(event.time - 5000)


@pytest.mark.parametrize(
    ("destinations", "message"),
    [
        ([{"type": "stdout"}, {"type": "webhook", "url": "http://a", "name": "stdout"}], "the same name"),
        ([{"type": "alertmanager", "urls": ["http://a", "http://a/"]}], "urls: a peer is listed twice"),
        ([{"type": "alertmanager", "urls": ["http://a"], "hold_for": "1m"}], "at least 3 times resend_interval"),
        ([{"type": "otlp", "endpoint": "http://a", "headers": {"X-Key:": "k"}}], "headers: a header's name"),
    ],
)
def test_a_config_that_would_lose_alerts_is_refused(workspace, destinations, message):
    workspace.configure(workflows={"delivery": {"destinations": destinations}})
    with pytest.raises(UsageError, match=f"noemata.json: workflows.delivery.*{message}"):
        _ = workspace.config
