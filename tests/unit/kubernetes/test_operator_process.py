"""The work queue and the Lease, on virtual time."""

import asyncio
import socket
from itertools import pairwise

import pytest

from noemata_operator.children.naming import Key
from noemata_operator.cluster import lease
from noemata_operator.cluster.api import ApiError
from noemata_operator.cluster.stores import as_seen_from
from noemata_operator.cluster.watches import Generations
from noemata_operator.metrics import OperatorMetrics
from noemata_operator.workqueue import MAX_BACKOFF_SECONDS, STUCK_SECONDS, WorkQueue
from tests.harness.virtual import on_virtual_time

A, B = Key("ns", "a"), Key("ns", "b")


def now():
    return asyncio.get_running_loop().time()


def with_queue(reconcile, scenario):
    async def run():
        queue = WorkQueue(reconcile, OperatorMetrics())
        workers = asyncio.create_task(queue.run())
        await scenario(queue)
        assert not workers.done()

    on_virtual_time(run())


def test_changes_during_a_pass_make_one_more_pass_after_it_and_hold_up_no_other():
    passes = []

    async def reconcile(key):
        passes.append((key, int(now())))
        await asyncio.sleep(10)

    async def scenario(queue):
        for key in (A, A, B, A):
            queue.add(key)
            await asyncio.sleep(1)
        await asyncio.sleep(100)

    with_queue(reconcile, scenario)
    assert passes == [(A, 0), (B, 2), (A, 10)]


def test_a_failing_pass_is_retried_for_ever_with_capped_backoff():
    times = []

    async def reconcile(_):
        times.append(now())
        raise ApiError("unavailable", 503)

    async def scenario(queue):
        queue.add(A)
        await asyncio.sleep(3600)

    with_queue(reconcile, scenario)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert gaps[0] < 1 < MAX_BACKOFF_SECONDS / 2 < gaps[-1]
    assert max(*gaps, 3600 - times[-1]) < MAX_BACKOFF_SECONDS + 1


def test_liveness_fails_when_a_worker_hangs_and_not_when_all_are_idle():
    async def scenario(queue):
        await asyncio.sleep(2 * STUCK_SECONDS)
        queue.add(A)
        await asyncio.sleep(STUCK_SECONDS - 1)
        assert queue.healthy()
        await asyncio.sleep(2)
        assert not queue.healthy()

    with_queue(lambda _: asyncio.Event().wait(), scenario)


def test_a_write_of_the_status_causes_no_pass():
    generations = Generations()
    changes = [(None, 1), ("MODIFIED", 1), ("MODIFIED", 2), ("MODIFIED", 2), ("DELETED", 2)]
    news = [generations.is_news(change, {"uid": "u", "generation": generation}) for change, generation in changes]
    assert news == [True, False, True, False, True]


class LeaseServer:
    """One replica's view of a stored Lease, which can be cut off."""

    def __init__(self, stored):
        self.stored = stored
        self.cut_off = False

    async def get(self, *_):
        if self.cut_off:
            await asyncio.sleep(20)
            raise ApiError("timed out")
        return dict(self.stored) or None

    async def create(self, resource):
        if self.stored:
            raise ApiError("exists", 409)
        self.stored |= resource | {"metadata": {"resourceVersion": 1}}

    async def replace(self, resource):
        version = resource["metadata"]["resourceVersion"]
        if version != self.stored["metadata"]["resourceVersion"]:
            raise ApiError("stale", 409)
        self.stored |= resource | {"metadata": {"resourceVersion": version + 1}}


@pytest.mark.parametrize("ending", ["cut off", "released"])
def test_the_standby_leads_only_after_the_leader_has_stopped(ending):
    async def scenario():
        stored = {}
        server = LeaseServer(stored)
        first, second = lease.Lease(server, "ns", "first"), lease.Lease(LeaseServer(stored), "ns", "second")
        await first.acquire()
        holding, waiting = asyncio.create_task(first.hold()), asyncio.create_task(second.acquire())
        await asyncio.sleep(601)
        assert (holding.done(), waiting.done()) == (False, False)

        started = now()
        if ending == "cut off":
            server.cut_off = True
            await holding
            assert not waiting.done()
        else:
            holding.cancel()
            await first.release()
        await waiting
        assert now() - started <= (lease.DURATION_SECONDS if ending == "cut off" else 0) + 2 * lease.POLL_SECONDS
        assert (stored["spec"]["holderIdentity"], stored["spec"]["leaseTransitions"]) == ("second", 1)

    on_virtual_time(scenario())


@pytest.mark.parametrize(
    ("url", "reached"),
    [
        ("http://clickhouse:8123/path", "http://clickhouse.alerts.svc:8123/path"),
        ("https://clickhouse", "https://clickhouse.alerts.svc"),
        ("http://outside:8123", "http://outside:8123"),
        ("http://clickhouse.data:8123", "http://clickhouse.data:8123"),
        ("http://[::1]:8123", "http://[::1]:8123"),
    ],
)
async def test_a_bare_service_name_is_looked_up_in_the_deployments_namespace(monkeypatch, url, reached):
    def resolve(host, *_):
        if host != "clickhouse.alerts.svc":
            raise socket.gaierror
        return []

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    assert await as_seen_from("alerts", url) == reached
