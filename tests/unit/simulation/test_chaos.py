import os
from collections import Counter

import pytest

from noemata.state.lease import Lease
from noemata.state.store import StateStore
from tests.unit.simulation.chaos import play

# Rare coincidences: a reset on a replica that remembers an old alert, a replica that is taken for dead during its
# handover, a failed commit that is tried again after a trigger, a resolution whose repeats all fail, and a reset of a
# workflow that has a record but has never run.
RARE = {624, 643, 3278, 4897, 8140}
SEEDS = sorted({*range(int(os.environ.get("SEEDS", "40"))), *RARE})


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(seed):
    broken, _ = play(seed)
    assert broken == []


def test_a_seed_repeats_and_every_kind_of_fault_comes_up():
    results = [play(seed) for seed in range(6)]
    assert play(0) == results[0]
    faults = sum((faults for _, faults in results), Counter())
    kinds = {"lost request", "lost reply", "late write", "slow", "crash", "pause", "session"}
    assert {fault.rpartition(": ")[2] for fault in faults} == kinds | {"reset", "trigger", "version", "remove"}
    assert {fault.partition(": ")[0] for fault in faults} >= {"keeper", "clickhouse", "webhook", "alertmanager"}


def catches(words):
    return any(words in fault for seed in range(40) for fault in play(seed)[0])


def test_it_catches_a_commit_without_the_token_check(monkeypatch):
    async def unfenced(lease, changed):
        while not await lease.store.replace(await lease.store.patient_record(), changed):
            pass
        lease.record = changed

    monkeypatch.setattr(Lease, "write", unfenced)
    assert catches("a stale runner committed")


def test_it_catches_the_removal_of_the_outbox(monkeypatch):
    """Events then last only in the memory of the replica that committed them."""

    async def from_memory(store, record):
        return store._outbox if record.outbox == store._outbox_of else ()

    monkeypatch.setattr(StateStore, "outbox", from_memory)
    assert catches("the webhook did not get exactly the committed events")
