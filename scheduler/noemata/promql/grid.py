"""The instants at which one query evaluates an expression."""

from dataclasses import dataclass

from noemata.promql.errors import PromqlError
from noemata.support.times import Millis, format_duration

# ClickHouse's -Resample combinator takes no more.
MAX_STEPS = 1_000_000
# In all the ranges of one series. They are worked on in one call, which a timeout does not stop.
MAX_SAMPLES = 100_000_000


@dataclass(frozen=True, slots=True)
class Grid:
    """Step n, from 0, is at `first + n * interval`. Under an `@` modifier, all steps are at one instant."""

    first: Millis
    interval: Millis = 0
    count: int = 1

    @property
    def last(self) -> Millis:
        return self.first + self.interval * (self.count - 1)

    @property
    def is_instant(self) -> bool:
        return self.first == self.last

    @property
    def time(self) -> str:
        """SQL for the instant of a row's `step`."""
        return f"toInt64({self.first})" if self.is_instant else f"({self.first} + {self.interval} * toInt64(step))"

    @property
    def steps(self) -> str:
        return f"range(toUInt32({self.count}))"

    @property
    def each_step(self) -> str:
        """SQL for a column that repeats its row for each step."""
        return "toUInt32(0)" if self.count == 1 else f"arrayJoin({self.steps})"

    def subquery(self, length: Millis, step: Millis) -> "Grid | None":
        """The multiples of `step` in any of the ranges that end at these instants. None if there are none."""
        first = (self.first - length) // step + 1
        count = self.last // step - first + 1
        written = f"{format_duration(length)} in steps of {format_duration(step)}"
        if count > MAX_STEPS:
            raise PromqlError(f"{written} is over the limit of {MAX_STEPS:,} steps")
        if not self.is_instant and self.count * (length // step) > MAX_SAMPLES:
            raise PromqlError(
                f"{written}, at each of {self.count:,} steps, is over the limit of {MAX_SAMPLES:,} samples"
            )
        return Grid(first * step, step, count) if count > 0 else None
