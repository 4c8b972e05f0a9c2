import random

import pytest

from noemata.delivery.backlog import Backlog, Source


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_each_entry_comes_out_once_and_in_its_sequences_order(seed):
    rng, backlog, sources = random.Random(seed), Backlog(), [Source() for _ in range(4)]
    added, sent = [], []

    def send(count):
        for entry in backlog.first(count):
            sent.append(entry.item)
            assert backlog.remove(entry)
            assert not backlog.remove(entry)

    for number in range(1, 300):
        source, key = rng.randrange(4), rng.randrange(5)
        added.append((source, key, number))
        sources[source].last = number
        backlog.add(sources[source], number, added[-1], rng.randrange(3), key, 0)
        rng.choice([lambda: send(rng.randint(1, 4)), lambda: backlog.defer(backlog.first(2)), backlog.resume, list])()
        waiting = [item[2] for item in set(added) - set(sent) if item[0] == source]
        assert sources[source].acknowledged == min(waiting, default=number + 1) - 1
    backlog.resume()
    send(1000)
    assert (sorted(sent, key=lambda item: item[:2]), backlog.size) == (sorted(added), 0)
