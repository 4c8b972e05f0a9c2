"""The queue's promises, seen through a webhook."""

import asyncio
import base64
import hmac

import pytest
from aiohttp import web

from noemata.delivery import sender
from noemata.support.errors import UsageError
from tests.harness.processes import PATIENCE, eventually
from tests.harness.receiver import Receiver
from tests.harness.samples import REF, delivering, firing, resolved
from tests.harness.tls import Authority, TlsProxy


def hook(receiver, **options):
    return {"type": "webhook", "url": receiver.url, "timeout": "2m", **options}


def ids(requests):
    return [request.json["id"] for request in requests]


@pytest.mark.parametrize(
    ("secret", "key"), [("whsec_" + base64.b64encode(b"k" * 25).decode(), b"k" * 25), ("plain words", b"plain words")]
)
async def test_a_request_is_signed_and_keeps_its_id_over_retries(monkeypatch, secret, key):
    monkeypatch.setenv("SIGNING", secret)
    statuses = iter([503, 401, 204])
    event = firing(summary="café ☕")
    async with (
        Receiver(lambda _: next(statuses)) as receiver,
        delivering(hook(receiver, signing_secret={"env": "SIGNING"})) as delivery,
    ):
        delivery.commit([event])
        await eventually(lambda: delivery.count("webhook", "delivered") == 1, "the count")
    assert len(receiver.requests) == 3
    for _, headers, body in receiver.requests:
        assert (headers["webhook-id"], body) == (event.id, event.json())
        digest = hmac.digest(key, f"{event.id}.{headers['webhook-timestamp']}.".encode() + body, "sha256")
        assert headers["webhook-signature"] == "v1," + base64.b64encode(digest).decode()
    assert delivery.metrics.delivery_stats("webhook").failed_attempts == 2


@pytest.mark.parametrize(("overflow", "kept"), [("drop_oldest", "0789"), ("drop_newest", "012")])
async def test_a_hung_destination_overflows_alone(overflow, kept):
    async with (
        Receiver() as slow,
        Receiver() as quick,
        delivering(hook(slow), hook(quick), capacity=2, overflow=overflow) as delivery,
    ):
        slow.gate.clear()
        for number in range(10):
            delivery.commit([firing(id=str(number))])
            await quick.wait_for(number + 1)
        slow.gate.set()
        assert ids(await slow.wait_for(len(kept))) == list(kept)
        assert ids(quick.accepted) == list("0123456789")
        assert (delivery.count("webhook", "dropped"), delivery.count("webhook-2", "dropped")) == (7, 0)


async def test_an_outage_keeps_the_order():
    events = [firing(str(number)) for number in range(5)]
    async with Receiver(lambda _: 503) as receiver, delivering(hook(receiver)) as delivery:
        delivery.commit(events)
        await eventually(lambda: len(receiver.requests) > 3, "retries")
        receiver.answer = lambda _: 200
        assert ids(await receiver.wait_for(5)) == [event.id for event in events]


async def test_an_event_that_breaks_the_receiver_holds_back_only_its_own_instance():
    poison = firing("bad")
    async with (
        Receiver(lambda request: 500 if request.json["id"] == poison.id else 200) as receiver,
        delivering(hook(receiver)) as delivery,
    ):
        delivery.commit([poison, resolved(poison), firing("good")])
        assert ids(await receiver.wait_for(1)) == ["fired-good"]
        receiver.answer = lambda _: 200
        assert ids(await receiver.wait_for(3))[1:] == ["fired-bad", "ended-fired-bad"]


@pytest.mark.parametrize("status", [400, 307])
async def test_a_final_answer_is_counted_and_neither_retried_nor_followed(status):
    async with Receiver() as receiver, delivering(hook(receiver)) as delivery:
        receiver.answer = lambda _: web.Response(status=status, headers={"Location": f"{receiver.url}/elsewhere"})
        delivery.commit([firing()])
        await eventually(lambda: delivery.count("webhook", "failed") == 1, "the failure")
    assert [request.path for request in receiver.requests] == ["/"]


async def test_retries_end_and_a_secret_url_reaches_no_log(monkeypatch, caplog):
    async with Receiver(lambda request: web.Response(status=404, text=f"no {request.path}")) as receiver:
        monkeypatch.setenv("HOOK", f"{receiver.url}/t0ps3cret")
        async with delivering({"type": "webhook", "url": {"env": "HOOK"}}, retry_for="50ms") as delivery:
            delivery.commit([firing()])
            await eventually(lambda: delivery.count("webhook", "failed") == 1, "the failure")
    assert "HTTP 404" in caplog.records[-1].error
    assert "t0ps3cret" not in repr([vars(record) for record in caplog.records])


async def test_retry_after_is_honoured():
    seen = []

    def answer(_):
        seen.append(asyncio.get_running_loop().time())
        return web.Response(status=429, headers={"Retry-After": "1"}) if len(seen) == 1 else 200

    async with Receiver(answer) as receiver, delivering(hook(receiver)) as delivery:
        delivery.commit([firing()])
        await receiver.wait_for(1)
    assert seen[1] - seen[0] >= 0.99


async def test_stopping_flushes(monkeypatch):
    monkeypatch.setattr(sender, "FLUSH_SECONDS", PATIENCE)
    async with Receiver() as receiver, delivering(hook(receiver)) as delivery:
        delivery.commit([firing(str(number)) for number in range(20)])
    assert len(receiver.accepted) == 20


async def test_stopping_counts_as_dropped_only_what_no_outbox_holds():
    async with Receiver() as receiver, delivering(hook(receiver)) as delivery:
        receiver.gate.clear()
        delivery.commit([firing(str(number)) for number in range(3)])
        delivery.send_self_alerts([firing("self")], [])
    assert (delivery.count("webhook", "dropped"), delivery.acknowledged(REF)) == (1, {"webhook": 0})


async def test_a_flood_from_one_workflow_evicts_nothing_and_takes_turns_with_the_others():
    async with Receiver() as receiver, delivering(hook(receiver)) as delivery:
        delivery.commit([firing(f"flood{number}") for number in range(15_000)])
        delivery.commit([firing(f"other{number}", workflow=f"w{number}") for number in range(200)])
        delivery.commit([firing("late")])
        sent = ids(await receiver.wait_for(201))[:201]
        assert (sum("other" in each for each in sent), delivery.count("webhook", "dropped")) == (200, 0)


@pytest.mark.parametrize("workflow", [REF, "another"])
async def test_a_critical_event_overtakes_milder_ones_but_not_those_of_its_own_group(workflow):
    mild = firing("db", id="mild", severity="warning", workflow=workflow)
    async with Receiver() as receiver, delivering(hook(receiver)) as delivery:
        delivery.commit([firing(str(number), severity="info") for number in range(500)])
        delivery.commit([mild, resolved(mild), firing("db", id="critical", workflow=workflow)])
        assert ids(await receiver.wait_for(3))[:3] == ["mild", "ended-mild", "critical"]


async def test_a_rotated_token_is_used_at_once(tmp_path):
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbfold\r\n")
    options = {"bearer_token": {"file": token}, "headers": {"X-Team": "payments"}}
    async with Receiver() as receiver, delivering(hook(receiver, **options)) as delivery:
        delivery.commit([firing()])
        await receiver.wait_for(1)
        token.write_text("new\n")
        delivery.commit([firing()])
        await receiver.wait_for(2)
    sent = [(request.headers["Authorization"], request.headers["X-Team"]) for request in receiver.accepted]
    assert sent == [("Bearer old", "payments"), ("Bearer new", "payments")]


async def test_a_private_authority_is_trusted_only_where_it_is_given(tmp_path):
    authority = Authority(tmp_path)
    async with Receiver() as receiver:
        with TlsProxy(tmp_path, receiver, authority) as proxy:
            async with delivering(hook(proxy, ca_file=authority.ca_file), hook(proxy, name="wary")) as delivery:
                delivery.commit([firing()])
                await receiver.wait_for(1)
                await eventually(lambda: not delivery.metrics.delivery_stats("wary").up, "the refusal")
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"bearer_token": {"env": "NOT_SET"}}, "", "NOT_SET is not set"),
        ({"signing_secret": {"env": "SECRET"}}, "", "the secret is empty"),
        ({"signing_secret": {"env": "SECRET"}}, "whsec_é", "must be base64"),
        ({"headers": {"X-Key": {"env": "SECRET"}}}, "two\nlines", "X-Key holds a line break"),
        ({"url": {"env": "SECRET"}}, "hooks.example/path", "must hold an http"),
        ({"ca_file": "absent.pem"}, "", "cannot load absent.pem"),
    ],
)
async def test_a_bad_option_stops_the_start(monkeypatch, options, value, message):
    monkeypatch.setenv("SECRET", value)
    with pytest.raises(UsageError, match=rf"destinations\[1\]: .*{message}"):
        async with delivering({"type": "stdout"}, hook(Receiver(), **options)):
            pass
