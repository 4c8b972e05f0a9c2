"""When a workflow is due."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from noemata.support.times import DAY, HOUR, MINUTE, SECOND, Millis, from_datetime, to_datetime

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Schedule(ABC):
    delay: Millis = 30 * SECOND
    max_occurrences: int = 10

    @abstractmethod
    def latest(self, at: Millis) -> Millis:
        """The newest occurrence at or before `at`."""

    @abstractmethod
    def next_after(self, at: Millis) -> Millis: ...

    @abstractmethod
    def count(self, after: Millis, until: Millis) -> int:
        """How many occurrences lie in (after, until]. Quick for any gap."""

    @property
    @abstractmethod
    def shortest(self) -> Millis:
        """The least time between two occurrences."""

    def due(self, cursor: Millis | None, now: Millis) -> tuple[list[Millis], int]:
        """The occurrences to run, oldest first, and how many older ones are skipped."""
        newest = self.latest(now)
        if cursor is None:
            return [newest], 0
        occurrences: list[Millis] = []
        while newest > cursor and len(occurrences) < self.max_occurrences:
            occurrences.append(newest)
            newest = self.latest(newest - 1)
        return occurrences[::-1], self.count(cursor, newest) if newest > cursor else 0

    def between(self, first: Millis, last: Millis) -> Iterator[Millis]:
        """The occurrences from one instant to the other, both included."""
        occurrence = self.next_after(first - 1)
        while occurrence <= last:
            yield occurrence
            occurrence = self.next_after(occurrence)


@dataclass(frozen=True, slots=True, kw_only=True)
class Every(Schedule):
    interval: Millis

    @property
    def shortest(self) -> Millis:
        return self.interval

    def latest(self, at: Millis) -> Millis:
        return at - at % self.interval

    def next_after(self, at: Millis) -> Millis:
        return self.latest(at) + self.interval

    def count(self, after: Millis, until: Millis) -> int:
        return max(until // self.interval - after // self.interval, 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Cron(Schedule):
    """A job at a fixed time runs once in a skipped or a repeated hour. One with `*` for its hour or minute follows
    real time, so that a check every five minutes never pauses."""

    expression: str
    timezone: str = "UTC"

    @property
    def shortest(self) -> Millis:
        return _shortest(self.expression)

    def latest(self, at: Millis) -> Millis:
        return _latest(self.expression, self.timezone, at - at % MINUTE)

    def next_after(self, at: Millis) -> Millis:
        return _next_after(self.expression, self.timezone, at - at % MINUTE)

    def count(self, after: Millis, until: Millis) -> int:
        zone = ZoneInfo(self.timezone)
        times = CronSim(self.expression, datetime.now(UTC))
        daily = len(times.hours) * len(times.minutes)
        total = 0
        while (first := self.next_after(after)) <= until:
            day = to_datetime(first).astimezone(zone).date()
            start, end = (from_datetime(datetime.combine(day + timedelta(days), time(), zone)) for days in (0, 1))
            stop = max(min(end - 1, until), first)
            steady = len({to_datetime(at).astimezone(zone).utcoffset() for at in (start - HOUR, end + HOUR)}) == 1
            if steady and after < start and end - start == DAY and stop == end - 1:
                total += daily
            else:
                total += sum(1 for _ in takewhile(stop.__ge__, _after(self.expression, self.timezone, after)))
            after = stop
        return total


def parse_cron(text: str) -> str:
    expression = _NICKNAMES.get(text.strip(), text)
    if len(expression.split()) != 5:
        raise ValueError('write five fields (minute, hour, day, month, weekday), such as "0 9 * * MON-FRI"')
    try:
        comes = any(islice(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)), 1))
    except CronSimError as error:
        raise ValueError(f"not a cron expression: {str(error).lower()}") from None
    if not comes:
        raise ValueError("this cron expression never comes due")
    return expression


def _after(expression: str, timezone: str, at: Millis) -> Iterator[Millis]:
    """From inside a repeated hour, cronsim may give that hour's first pass, which is in the past."""
    for moment in CronSim(expression, to_datetime(at).astimezone(ZoneInfo(timezone))):
        if (occurrence := from_datetime(moment)) > at:
            at = occurrence
            yield occurrence


@lru_cache(maxsize=4096)
def _shortest(expression: str) -> Millis:
    """In UTC, so that a change of the clocks does not count."""
    first = datetime(2000, 1, 1, tzinfo=UTC)
    times = CronSim(expression, first)
    of_a_day = sorted(hour * HOUR + minute * MINUTE for hour in times.hours for minute in times.minutes)
    days = islice(CronSim(" ".join(["0", "0", *expression.split()[2:]]), first), 100)
    across_days = min((from_datetime(later) - from_datetime(day) for day, later in pairwise(days)), default=DAY)
    return min([across_days - of_a_day[-1] + of_a_day[0], *(later - at for at, later in pairwise(of_a_day))])


@lru_cache(maxsize=4096)
def _next_after(expression: str, timezone: str, at: Millis) -> Millis:
    return next(_after(expression, timezone, at))


@lru_cache(maxsize=4096)
def _latest(expression: str, timezone: str, at: Millis) -> Millis:
    """Only ever searches forwards, so that it agrees with `next_after` while the clocks change."""
    reach = MINUTE
    while _next_after(expression, timezone, at - reach) > at:
        reach *= 2
    *_, newest = takewhile(at.__ge__, _after(expression, timezone, at - reach))
    return newest
