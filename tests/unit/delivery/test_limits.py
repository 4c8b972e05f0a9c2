"""Rules that depend on time, on a clock of the test's own, and the rules of the config."""

import pytest

from noemata.delivery.destinations.alert_format import alert_of
from noemata.server.login import MAX_FAILURES, WINDOW_SECONDS, FailureLimit
from noemata.server.refusals import RequestError
from noemata.support.errors import UsageError
from noemata.support.times import format_time
from tests.harness.samples import firing, resolved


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


def test_a_resolution_ends_in_the_past_even_on_a_clock_that_is_behind():
    event = resolved(firing(since=10**13))
    alert = alert_of(event, now=event.time, lasts=0, public_url=None)
    assert alert["startsAt"] == alert["endsAt"] == format_time(event.time - 30_000)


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


@pytest.mark.parametrize(
    ("labels", "message"),
    [({"a.b": "x"}, "not a label's name"), ({"severity": "x"}, "its own"), ({"env": ""}, "is empty")],
)
def test_an_external_label_that_alertmanager_would_not_keep_is_refused(workspace, labels, message):
    workspace.configure(workflows={"delivery": {"external_labels": labels}})
    with pytest.raises(UsageError, match=f"external_labels: .*{message}"):
        _ = workspace.config
