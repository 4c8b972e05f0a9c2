"""Many workflows, many alerts, and how long they can be kept up."""

import subprocess
import sys
import time
from contextlib import contextmanager

from benchmarks.deployment import Counts, cpu_seconds, memory_mib
from benchmarks.workloads import Rule, load_spans, one_service, one_view
from tests.harness.processes import wait_until


def _mixed(count):
    return [(one_view if number % 2 else one_service)(number // 2).workflow("1m") for number in range(count)]


def _until_runs(scheduler, count):
    wait_until(lambda: Counts.of(scheduler).succeeded >= count, f"{count} runs", timeout=300, interval=2)


@contextmanager
def _hogs(count):
    """Processes that each take all the CPU that they can get."""
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def soak(servers, options):
    """10,000 one-minute workflows. Lag leaves out the first occurrence, which was due before the process started."""
    load_spans(servers.clickhouse)
    time.sleep(60 - time.time() % 60)
    with _hogs(options.hogs), servers.serving(_mixed(10_000)) as [scheduler]:
        _until_runs(scheduler, 10_000)
        first, memory, parts = Counts.of(scheduler), [], []
        for _ in range(options.minutes):
            for _ in range(4):
                time.sleep(15)
                parts.append(servers.store_parts())
            last = Counts.of(scheduler)
            memory.append(round(memory_mib(scheduler)))
        lags = {bound: count - first.lags[bound] for bound, count in last.lags.items()}
        p99 = min(bound for bound, count in lags.items() if count >= 0.99 * lags[float("inf")])
        print(
            f"soak: {last.succeeded - first.succeeded} runs in {options.minutes} minutes, {last.failed} failed, "
            f"{last.skipped} skipped, p99 lag at most {p99:g} s, at most {max(parts)} parts, "
            f"MiB each minute {memory}, peak {memory_mib(scheduler, 'VmHWM'):.0f}"
        )


def _round_cost(servers, workflows, **options):
    """The scheduler's CPU seconds for one occurrence of every workflow, after the first, and its peak memory."""
    with servers.serving(workflows, **options) as [scheduler]:
        _until_runs(scheduler, len(workflows))
        before, done = cpu_seconds(scheduler), Counts.of(scheduler).succeeded
        target = (done // len(workflows) + 1) * len(workflows)
        time.sleep(60 - time.time() % 60)
        _until_runs(scheduler, target)
        rounds = (Counts.of(scheduler).succeeded - done) / len(workflows)
        return (cpu_seconds(scheduler) - before) / rounds, memory_mib(scheduler, "VmHWM")


def growth(servers, options):
    load_spans(servers.clickhouse)
    for count in (1000, 10_000):
        seconds, memory = _round_cost(servers, _mixed(count))
        print(f"growth: {count} workflows take {seconds:.2f} CPU s a round and {memory:.0f} MiB")
    for count in (10_000, 100_000):
        frame = {"view": {"tables": [{"from": {"sql": f"SELECT number AS Host FROM numbers({count})"}}]}}
        seconds, memory = _round_cost(servers, [Rule("count()", group_by="Host").workflow("1m")], frame=frame)
        print(f"growth: {count} firing alerts take {seconds:.2f} CPU s a run and {memory:.0f} MiB")


def handover(servers, options):
    """From the signal until the other replica schedules every workflow."""
    load_spans(servers.clickhouse)
    workflows = [one_service(number).workflow("5s") for number in range(100)]

    def share(scheduler):
        return scheduler.scrape().count("\nnoemata_workflow_next_occurrence_timestamp_seconds{")

    with servers.serving(workflows, replicas=2) as (leaver, stayer):
        for name, end in {"SIGTERM": leaver.terminate, "kill -9": leaver.kill}.items():
            times = []
            for _ in range(3):
                wait_until(lambda: share(leaver) and share(leaver) + share(stayer) == len(workflows), "a shared load")
                started = time.monotonic()
                end()
                wait_until(lambda: share(stayer) == len(workflows), "the handover")
                times.append(round(time.monotonic() - started, 1))
                leaver.start()
            print(f"handover: after {name}, {times} s")
