"""The order in which one destination gets what waits for it: the worst first, and then each source in turn."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(slots=True, eq=False)
class Entry(Generic[Item]):
    item: Item
    number: int
    # On the event loop's clock.
    queued_at: float
    sequence: "_Sequence[Item]"


@dataclass(slots=True, eq=False)
class Source(Generic[Item]):
    """What one workflow has waiting, by number."""

    waiting: OrderedDict[int, Entry[Item]] = field(default_factory=OrderedDict)
    # The highest number that has been queued.
    last: int = 0
    largest_run: int = 0
    sequences: "dict[Hashable, _Sequence[Item]]" = field(default_factory=dict)

    @property
    def acknowledged(self) -> int:
        """Nothing up to this number waits any more."""
        return next(iter(self.waiting), self.last + 1) - 1


@dataclass(slots=True, eq=False)
class _Sequence(Generic[Item]):
    """Entries that never overtake each other. They all go at the rank of the highest."""

    source: Source[Item]
    key: Hashable
    rank: int
    entries: OrderedDict[Entry[Item], None] = field(default_factory=OrderedDict)


class Backlog(Generic[Item]):
    """An entry stays until it is removed, also while it is being sent."""

    def __init__(self) -> None:
        self.size = 0
        self._turns: defaultdict[int, OrderedDict[Source[Item], OrderedDict[_Sequence[Item], None]]]
        self._turns = defaultdict(OrderedDict)
        # With whether it is itself suspect.
        self._deferred: dict[_Sequence[Item], bool] = {}

    def add(self, source: Source[Item], number: int, item: Item, rank: int, key: Hashable, at: float) -> None:
        sequence = source.sequences.get(key)
        if sequence is None:
            sequence = source.sequences[key] = _Sequence(source, key, rank)
            self._enter(sequence)
        elif rank > sequence.rank:
            self._leave(sequence)
            sequence.rank = rank
            self._enter(sequence)
        source.waiting[number] = Entry(item, number, at, sequence)
        sequence.entries[source.waiting[number]] = None
        self.size += 1

    def first(self, count: int) -> list[Entry[Item]]:
        ranks = (self._in_turn(rank, count) for rank in sorted(self._turns, reverse=True))
        return list(islice(chain.from_iterable(ranks), count))

    def remove(self, entry: Entry[Item]) -> bool:
        """False when it had gone already. Its source goes to the back."""
        sequence = entry.sequence
        if sequence.source.waiting.pop(entry.number, None) is None:
            return False
        self.size -= 1
        del sequence.entries[entry]
        if not sequence.entries:
            self._leave(sequence)
            del sequence.source.sequences[sequence.key]
        if sequence.source in self._turns[sequence.rank]:
            self._turns[sequence.rank].move_to_end(sequence.source)
        return True

    def defer(self, entries: Iterable[Entry[Item]]) -> None:
        """Leave these suspects out of `first` until `resume`, and the rest of their sources, which may be no better."""
        suspects = {entry.sequence: None for entry in entries if entry.sequence.entries}
        for source in {sequence.source: None for sequence in suspects}:
            for sequence in source.sequences.values():
                if sequence not in self._deferred:
                    self._leave(sequence)
                self._deferred[sequence] = sequence in suspects or self._deferred.get(sequence, False)

    def resume(self, *, suspects: bool = True) -> None:
        for sequence in sorted(self._deferred, key=self._deferred.__getitem__):
            if suspects or not self._deferred[sequence]:
                del self._deferred[sequence]
                self._enter(sequence)

    def _in_turn(self, rank: int, count: int) -> Iterator[Entry[Item]]:
        sources = islice(self._turns[rank].values(), count)
        rounds = zip_longest(*(chain.from_iterable(each.entries for each in sequences) for sequences in sources))
        return filter(None, chain.from_iterable(rounds))

    def _enter(self, sequence: _Sequence[Item]) -> None:
        self._turns[sequence.rank].setdefault(sequence.source, OrderedDict())[sequence] = None

    def _leave(self, sequence: _Sequence[Item]) -> None:
        if sequence in self._deferred:
            del self._deferred[sequence]
            return
        sources = self._turns[sequence.rank]
        del sources[sequence.source][sequence]
        if not sources[sequence.source]:
            del sources[sequence.source]
