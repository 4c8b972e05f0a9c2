"""Against a real Alertmanager."""

import json
from datetime import datetime

import aiohttp
import pytest

from noemata.config.delivery import HttpOptions
from noemata.delivery import send_queue, sender
from noemata.delivery.destinations.http import HttpClient
from noemata.support import times
from tests.harness.alertmanager import Alertmanager
from tests.harness.believers import MemoryAlertmanager
from tests.harness.processes import eventually
from tests.harness.receiver import Receiver
from tests.harness.samples import REF, delivering, firing, resolved


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(send_queue, "MAX_BACKOFF_SECONDS", 0.1)
    monkeypatch.setattr(sender, "FLUSH_SECONDS", 0.1)


@pytest.fixture
def alertmanager(tmp_path):
    with Alertmanager(tmp_path / "alertmanager") as server:
        yield server


def relay_to(alertmanager):
    """A hop in front of Alertmanager, for holding requests back and for counting them."""

    async def forward(request):
        headers = {"Content-Type": "application/json"}
        async with aiohttp.request(
            "POST", alertmanager.url + request.path, data=request.body, headers=headers
        ) as reply:
            return reply.status

    return Receiver(forward)


def often(*peers):
    return {"type": "alertmanager", "urls": [peer.url for peer in peers], "resend_interval": "50ms", "timeout": "2m"}


def services(alertmanager):
    return sorted(alert["labels"].get("ServiceName", "") for alert in alertmanager.alerts())


async def shows(alertmanager, *expected):
    await eventually(lambda: services(alertmanager) == sorted(expected), f"Alertmanager to show {expected}")


def instant(text):
    return times.from_datetime(datetime.fromisoformat(text))


async def test_an_alert_carries_its_labels_outlasts_a_long_outage_and_resolves(alertmanager):
    event = firing(
        group={"http.status_code": 503, "5xx": True, "Région": None, "Empty": ""},
        labels={"team": "payments", "severity": "mine"},
        attributes={"runbook.url": "see the wiki"},
        summary="7% fail",
        value=0.07,
    )
    async with delivering(alertmanager.destination()) as delivery:
        delivery.commit([event])
        [alert] = await eventually(alertmanager.alerts, "the alert")
        assert alert["labels"] == {
            "alertname": "errors",
            "severity": "critical",
            "workflow": REF,
            "http_status_code": "503",
            "_5xx": "true",
            "R_gion": "<null>",
            "team": "payments",
            "exported_severity": "mine",
        }
        assert alert["annotations"] == {
            "title": event.title,
            "summary": "7% fail",
            "value": "0.07",
            "runbook_url": "see the wiki",
            "noemata_event_id": event.id,
        }
        assert instant(alert["startsAt"]) == event.since
        assert instant(alert["endsAt"]) - instant(alert["updatedAt"]) > 25 * times.MINUTE
        delivery.commit([resolved(event)])
        await shows(alertmanager)


@pytest.mark.parametrize("kind", ["appeared", "changed", "record"])
async def test_a_finding_with_no_end_lasts_five_minutes_from_its_arrival(alertmanager, kind):
    async with delivering(alertmanager.destination()) as delivery:
        before = times.now()
        delivery.commit([firing(kind=kind, since=None, time=before - times.HOUR)])
        [alert] = await eventually(alertmanager.alerts, "the alert")
    assert before <= instant(alert["endsAt"]) - 5 * times.MINUTE <= times.now()


async def test_a_new_owner_sends_committed_alerts_at_once(alertmanager):
    async with delivering(alertmanager.destination(resend_interval="10m")) as delivery:
        delivery.take_over(REF, [firing("a"), firing("b")])
        await shows(alertmanager, "a", "b")


async def test_a_restarted_alertmanager_gets_every_open_alert_even_past_the_queues_capacity(alertmanager):
    events = [firing(str(number)) for number in range(450)]
    async with delivering(often(alertmanager), capacity=10) as delivery:
        delivery.commit(events)
        await shows(alertmanager, *map(str, range(450)))
        alertmanager.kill()
        alertmanager.start()
        await shows(alertmanager, *map(str, range(450)))


async def test_one_refused_alert_costs_no_other(alertmanager):
    # The first cannot be encoded, and the second is answered with a 400 for any batch that holds it.
    events = [firing("a"), firing("bad", since=-(10**15)), firing("b"), firing("c")]
    async with relay_to(alertmanager) as relay, delivering(often(relay)) as delivery:
        forward = relay.answer
        relay.answer = lambda request: 400 if b'"b"' in request.body else forward(request)
        delivery.commit(events)
        await eventually(lambda: delivery.count("alertmanager", "delivered") == 2, "the count")
    assert services(alertmanager) == ["a", "c"]
    assert delivery.count("alertmanager", "failed") == 2


async def test_a_frozen_peer_holds_up_no_other_and_catches_up(alertmanager, tmp_path):
    first, second = firing("first"), firing("second")
    with Alertmanager(tmp_path / "frozen") as frozen:
        frozen.freeze()
        async with delivering(often(frozen, alertmanager)) as delivery:
            delivery.take_over(REF, [first])
            await shows(alertmanager, "first")
            delivery.commit([resolved(first), second])
            await shows(alertmanager, "second")
            frozen.thaw()
            await shows(frozen, "second")
            await eventually(lambda: delivery.count(f"alertmanager/{frozen.address}", "delivered") == 2, "the count")


async def test_a_retried_resend_never_reopens_a_resolved_alert(alertmanager):
    event, witness = firing(), firing("witness")
    async with relay_to(alertmanager) as relay, delivering(often(relay)) as delivery:
        delivery.take_over(REF, [event, witness])
        await shows(alertmanager, "checkout", "witness")
        forward, relay.answer = relay.answer, lambda _: 503
        await eventually(lambda: not delivery.metrics.delivery_stats("alertmanager/resends").up, "a failed resend")
        delivery.commit([resolved(event)])
        await eventually(lambda: not delivery.metrics.delivery_stats("alertmanager").up, "a failed transition")
        relay.accepted.clear()
        relay.answer = forward
        await eventually(lambda: len(relay.accepted) > 1 and b"checkout" not in relay.accepted[-1].body, "the repeats")
        requests = relay.accepted[:]
    ends = [alert["endsAt"] for each in requests for alert in each.json if alert["labels"]["ServiceName"] == "checkout"]
    assert ends
    assert max(map(instant, ends)) < times.now()
    assert services(alertmanager) == ["witness"]


async def test_a_resolution_is_repeated_over_a_late_request_from_the_last_owner(alertmanager, monkeypatch):
    monkeypatch.setattr(sender, "RESOLVED_REPEATS", 10**6)
    event = firing()
    async with relay_to(alertmanager) as relay, delivering(often(relay)) as new_owner:
        new_owner.commit([resolved(event)])
        await relay.wait_for(1)
        relay.gate.clear()
        async with delivering(alertmanager.destination()) as last_owner:
            last_owner.take_over(REF, [event])
            await shows(alertmanager, "checkout")
        relay.gate.set()
        await shows(alertmanager)


async def test_an_uncommitted_alert_ends_soon_until_it_is_committed_and_an_uncommitted_recovery_ends_none(alertmanager):
    old, new = firing("old"), firing("new")

    def minutes_left():
        [alert] = alertmanager.alerts(ServiceName="new")
        return round((instant(alert["endsAt"]) - instant(alert["updatedAt"])) / times.MINUTE)

    async with delivering(alertmanager.destination()) as delivery:
        delivery.take_over(REF, [old])
        delivery.send_uncommitted([resolved(old), new])
        await shows(alertmanager, "old", "new")
        assert minutes_left() == 2
        delivery.commit([new])
        await eventually(lambda: minutes_left() == 30, "the committed alert")


async def test_the_simulations_alertmanager_believes_what_the_real_one_does(alertmanager):
    model, client, now = MemoryAlertmanager(times.now), HttpClient(HttpOptions()), times.now()
    histories = {"kept": [30, 2], "ended": [30, -1], "reopened": [30, -1, 2], "longer": [2, 30]}
    for name, ends in histories.items():
        for minutes in ends:
            when = {"startsAt": now - 5 * times.MINUTE, "endsAt": now + minutes * times.MINUTE}
            alert = {"labels": {"name": name}, **{key: times.format_time(at) for key, at in when.items()}}
            for receiver in (model, client):
                request = json.dumps([alert]).encode(), {"Content-Type": "application/json"}
                assert (await receiver.request("POST", f"{alertmanager.url}/api/v2/alerts", *request)).ok
    await client.close()
    real = {tuple(alert["labels"].items()): instant(alert["endsAt"]) for alert in alertmanager.alerts()}
    assert real == {labels: ends for labels, ends in model.ends.items() if ends > now}
    assert len(real) == 3


async def test_a_released_workflow_is_neither_resent_nor_resolved(alertmanager):
    async with relay_to(alertmanager) as relay, delivering(often(relay)) as delivery:
        delivery.take_over(REF, [firing()])
        delivery.take_over("other", [firing("witness", workflow="other")])
        await shows(alertmanager, "checkout", "witness")
        delivery.release(REF)
        requests = await relay.wait_for(len(relay.requests) + 8)
    assert all(b"checkout" not in request.body for request in requests[-6:])
    assert services(alertmanager) == ["checkout", "witness"]
