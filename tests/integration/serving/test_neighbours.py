"""One workflow's flood, slow query, large result or stuck source must cost the others nothing."""

import asyncio
import re
from pathlib import Path

from tests.harness.levels import check, ref
from tests.harness.processes import eventually, wait_until
from tests.harness.receiver import Receiver

STDOUT = {"type": "stdout"}
ONCE = {"every": "3650d"}


def sources(**queries):
    return {"view": {"tables": [{"as": name, "from": {"sql": sql}} for name, sql in queries.items()]}}


def count(table, **fields):
    return {"@detector/threshold": {"table": table, "value": "count()", "above": 0, **fields}}


async def test_a_flood_of_mild_events_neither_evicts_nor_delays_the_others(deploy, start):
    flood = check(schedule=ONCE, execute=count("many", group_by="number", severity="info"))
    frame = sources(many="SELECT number FROM numbers(15000)", one="SELECT 1")
    others = {f"w{n}": check(schedule=ONCE, execute=count("one", severity="critical")) for n in range(200)}
    async with Receiver() as hook:
        hook.gate.clear()
        deploy({"flood": flood, **others}, {"type": "webhook", "url": hook.url, "timeout": "5m"}, frame=frame)
        scheduler = await asyncio.to_thread(start)
        await eventually(
            lambda: scheduler.metric("noemata_delivery_waiting_events") == 15_200, "every commit", interval=0.5
        )
        hook.gate.set()
        first = [request.json["name"] for request in (await hook.wait_for(201))[:201]]
        assert set(first) == {"flood", *others}
        assert scheduler.metric("noemata_delivery_events_total", outcome="dropped") == 0


def test_runs_that_wait_longer_than_their_budget_for_a_slot_succeed(deploy, start):
    # They are admitted together for their shared first step, and then need the one slot for 10 s in all.
    steps = [count("one"), {"id": "slow", "@expr/query": {"sql": "SELECT sleep(0.25)"}}]
    workflows = {f"w{n}": check(schedule=ONCE, execute=steps, timeout="8s") for n in range(40)}
    deploy(workflows, STDOUT, frame=sources(one="SELECT 1"), concurrency=1)
    scheduler = start()
    wait_until(lambda: scheduler.runs() + scheduler.runs("failed") == 40, "every run", interval=0.5)
    assert scheduler.runs("failed") == 0


def test_a_cold_start_of_two_thousand_workflows_fails_none(deploy, start):
    workflows = {f"w{n}": check(schedule=ONCE, execute=count("one", window=f"{n % 400 + 1}s")) for n in range(2000)}
    deploy(workflows, STDOUT, frame=sources(one="SELECT 1"))
    scheduler = start()
    wait_until(lambda: len(scheduler.events()) == 2000, "every page", interval=1)
    assert scheduler.runs("failed") == 0


def test_workflows_on_a_stuck_source_leave_slots_for_the_healthy_ones(deploy, start):
    frame = sources(one="SELECT 1", stuck="SELECT sleepEachRow(0.00001) AS z FROM numbers(10000000000) WHERE z = 0")
    stuck = {f"stuck{n}": check(execute=count("stuck", window=f"{n + 1}s"), timeout="1h") for n in range(32)}
    healthy = {f"w{n}": check(execute=count("one")) for n in range(20)}
    deploy(stuck | healthy, STDOUT, frame=frame)
    scheduler = start()
    wait_until(lambda: scheduler.runs(workflow=ref("w0")) >= 5, "healthy runs", interval=0.5)
    assert (scheduler.runs("failed"), scheduler.runs(workflow=ref("stuck0"))) == (0, 0)


def test_a_result_at_the_row_limit_fits_the_example_pod(deploy, start):
    steps = [
        {"id": "large", "@expr/query": {"sql": "SELECT leftPad(toString(number), 100) AS text FROM numbers(990000)"}},
        {"@detector/threshold": {"table": "large", "value": "count()", "above": 0}},
    ]
    deploy({"w": check(schedule=ONCE, execute=steps, timeout="2m")}, STDOUT)
    scheduler = start()
    [event] = wait_until(scheduler.events, "the alert", interval=0.5)
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{scheduler.process.pid}/status").read_text())[1])
    assert (event["value"], peak_kib < 2**20) == (990_000, True)
