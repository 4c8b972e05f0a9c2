import os
from collections import Counter

import pytest

from noemata.state.lease import Lease
from tests.unit.simulation.chaos import play

SEEDS = range(int(os.environ.get("SEEDS", "40")))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(seed):
    broken, _ = play(seed)
    assert broken == []


def test_a_seed_repeats_and_every_kind_of_fault_comes_up():
    results = [play(seed) for seed in range(6)]
    assert play(0) == results[0]
    faults = sum((faults for _, faults in results), Counter())
    assert set(faults) == {
        "lost request",
        "lost reply",
        "late write",
        "slow",
        "crash",
        "pause",
        "session",
        "repeated finding",
    }


def test_it_catches_a_publication_without_the_token_check(monkeypatch):
    class Unfenced(Lease):
        change = Lease.change

        def holds(self, record):
            return True

    monkeypatch.setattr(Lease, "change", lambda lease, changed: Unfenced(lease.chain, lease.token).change(changed))
    assert any("a stale runner published" in fault for seed in range(40) for fault in play(seed)[0])
