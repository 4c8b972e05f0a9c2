"""What both kinds of run history share."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from noemata.config import Config
from noemata.delivery.send_queue import Sink
from noemata.support import times
from noemata.support.times import Millis
from noemata.telemetry.runs import RunRecord

RECORD_FIELDS = tuple(field.name for field in dataclasses.fields(RunRecord))
INSTANTS = frozenset({"occurrence", "window_start", "window_end", "started_at"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Run(RunRecord):
    """A record as history gives it back."""

    instance: str


def document_of(record: RunRecord) -> dict[str, Any]:
    """The public form, with times as RFC 3339."""
    values = ((field.name, getattr(record, field.name)) for field in dataclasses.fields(record))
    return {
        name: times.format_time(value) if name in INSTANTS and value is not None else value for name, value in values
    }


def newest_first(runs: list[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (run.occurrence, run.started_at), reverse=True)


class History(Sink[RunRecord]):
    batch_size = 2000
    linger_seconds = 1.0

    def __init__(self, config: Config, instance: str) -> None:
        self._instance = instance
        self._retention = config.file_store.run_retention_days * times.DAY

    async def recent(self, ref: str, *, around: Millis | None = None, limit: int = 50) -> list[Run]:
        """The workflow's latest runs, or those whose occurrences are nearest to a time. The newest comes first."""
        return newest_first(await self._select(ref, around, limit, times.now() - self._retention))

    async def _select(self, ref: str, around: Millis | None, limit: int, oldest: Millis) -> list[Run]:
        raise NotImplementedError
