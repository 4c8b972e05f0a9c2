"""Follows which of a deployment's workflows failed their last run, in its run history."""

from collections.abc import Container

from noemata.clickhouse.database import Database
from noemata.clickhouse.reading import select_rows
from noemata.sql.quoting import literal, qualified
from noemata.support.times import MINUTE, SECOND, Millis
from noemata.telemetry.history_table import TABLE
from noemata_operator.resources.deployment import DeploymentSpec

# A run's row is written after it ends, and may then wait in a queue.
LATE_ROWS = 15 * MINUTE
# A burst of passes reads once.
FRESH_FOR = 5 * SECOND


class Failures:
    def __init__(self) -> None:
        # By ref: when the run started, and its error.
        self._failed: dict[str, tuple[Millis, str]] = {}
        self._read_at: Millis | None = None

    async def read(
        self, database: Database, spec: DeploymentSpec, scheduled: Container[str], now: Millis
    ) -> dict[str, str]:
        """Only the first read goes through all of the history."""
        if self._read_at is None or not 0 <= now - self._read_at < FRESH_FOR:
            unread = 0 if self._read_at is None else min(now, self._read_at) - LATE_ROWS
            since = min([unread, *(started for started, _ in self._failed.values())])
            rows = await select_rows(
                database,
                _last_failed(spec, since),
                tuple[str, int, str],
                {"output_format_json_quote_64bit_integers": 0},
            )
            self._failed = {ref: (started, error) for ref, started, error in rows if ref in scheduled}
            self._read_at = now
        return {ref: error for ref, (_, error) in self._failed.items()}


def _last_failed(spec: DeploymentSpec, since: Millis) -> str:
    """A run by hand can end a failure. It starts none, since its params may be at fault."""
    runs = (
        f"{qualified(spec.file_store.database, TABLE)} WHERE namespace = {literal(spec.namespace)} "
        f"AND started_at >= fromUnixTimestamp64Milli(toInt64({since:d}))"
    )
    failed = "outcome = 'failed' AND trigger = 'schedule'"
    return (
        "SELECT workflow, toUnixTimestamp64Milli(max(started_at)), "
        "toValidUTF8(argMax(leftUTF8(ifNull(error, ''), 500), started_at)) "
        f"FROM {runs} AND (({failed}) OR outcome = 'succeeded') "
        f"AND workflow IN (SELECT workflow FROM {runs} AND {failed}) "
        "GROUP BY workflow HAVING argMax(outcome, started_at) = 'failed'"
    )
