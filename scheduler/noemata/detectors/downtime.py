"""What was missed before an occurrence."""

from collections.abc import Sequence
from dataclasses import dataclass

from noemata.support.times import Millis


@dataclass(frozen=True, slots=True)
class Downtime:
    # For how long occurrences were missed just before this one.
    gap: Millis = 0
    # When ClickHouse was down, as (start, end). Rows from then may be missing.
    outages: Sequence[tuple[Millis, Millis]] = ()

    def overlaps(self, start: Millis, end: Millis) -> bool:
        return any(down < end and start < up for down, up in self.outages)
