"""Which reads one query can answer with exactly the results that they would get apart, and that query."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

from noemata.queries.results import decode_groups
from noemata.sql.equality import Choice
from noemata.sql.render import MAX_RESULT_ROWS, shared_sql
from noemata.sql.scan import Groups, Read
from noemata.support.errors import NoemataError

Item = TypeVar("Item")

# Every value is computed for every choice's rows, and ClickHouse's planning grows faster than a query's length.
MAX_VALUES = 100
MAX_CHOICES = 200


def share_key(read: Read) -> Hashable | None:
    """Equal for reads that may share a query."""
    if read.scan.share_key is None or read.bucket:
        return None
    return read.scan.share_key, read.start, read.end, read.empty, read.allows_date


def batches(reads: Sequence[Read]) -> Iterator[list[int]]:
    """The positions of the reads of each query. Those with the same choice go together, so that each reads few rows."""
    batch: list[int] = []
    values: set[str] = set()
    choices: set[Choice] = set()
    for position in sorted(range(len(reads)), key=lambda position: _choice(reads[position])):
        own, choice = {value.text for value in reads[position].scan.values}, _choice(reads[position])
        too_wide = len(values) + len(own - values) > MAX_VALUES
        if batch and (too_wide or (len(choices) >= MAX_CHOICES and choice not in choices)):
            yield batch
            batch, values, choices = [], set(), set()
        batch.append(position)
        values |= own
        choices.add(choice)
    yield batch


class SharedRead:
    def __init__(self, reads: Sequence[Read]) -> None:
        self._reads = reads
        scans = [read.scan for read in reads]
        self._values = _positions([value.text for scan in scans for value in scan.values])
        self._choices = _positions([_choice(read) for read in reads])
        self._limit = min(max(scan.max_groups for scan in scans) * len(self._choices), MAX_RESULT_ROWS)
        checked = next((read for read in reads if read.checks_time), reads[0])
        self.sql = shared_sql(checked, scans, list(self._values), list(self._choices), self._limit)

    def results(self, output: bytes) -> list[Groups | None]:
        values, choices = self._values, self._choices
        whole = decode_groups(output, len(values) + (len(choices) > 1 or self._reads[0].empty))
        if len(whole.keys) > self._limit:
            raise NoemataError("a shared query gave too many rows")
        parts = _split(whole, len(choices))
        return [
            None
            if (part := parts[choices[_choice(read)]]) is None or len(part.keys) > read.scan.max_groups
            else Groups(part.keys, [part.columns[values[value.text]] for value in read.scan.values], part.key_type)
            for read in self._reads
        ]


def _choice(read: Read) -> Choice:
    return () if read.empty else read.scan.equalities


def _positions(items: list[Item]) -> dict[Item, int]:
    return {item: position for position, item in enumerate(dict.fromkeys(items))}


def _split(whole: Groups, choices: int) -> list[Groups | None]:
    """Each choice's rows, or None where equal values were kept apart, such as 0 and -0, or a Map in two orders."""
    if choices == 1:
        return [None if whole.splits_maps else whole]
    rows: defaultdict[int, list[int]] = defaultdict(list)
    for row, met in enumerate(whole.columns[-1]):
        for choice in met:
            rows[choice].append(row)
    parts = (whole.part(rows[choice]) for choice in range(choices))
    return [None if part.repeats_keys else part for part in parts]
