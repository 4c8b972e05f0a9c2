"""The exporter's metric tables on a real ClickHouse, and PromQL over them."""

import asyncio
import json
import math

from noemata.authoring.testing import exporter, input_series
from noemata.config.metrics import MetricsConfig
from noemata.config.model import WorkflowsConfig
from noemata.promql.grid import Grid
from noemata.promql.query import SeriesScan
from noemata.promql.recording import Recordings
from noemata.queries.executor import Executor
from noemata.queries.ports import Caller, Usage
from noemata.queries.series import read_series

# The exporter's sort orders, with the type of `TimeUnix` in each.
LAYOUTS = {
    "older": ("DateTime64(9)", "ServiceName, MetricName, Attributes, toUnixTimestamp64Nano(TimeUnix)"),
    "newest": ("DateTime", "ServiceName, MetricName, toStartOfHour(TimeUnix), cityHash64(Attributes), TimeUnix"),
}


def create_statements(layout="older", settings=""):
    time_type, order = LAYOUTS[layout]
    for table in filter(lambda name: "metrics" in name, exporter.COLUMNS):
        columns = ", ".join(f"`{name}` {kind}" for name, kind in exporter.COLUMNS[table].items())
        if layout == "newest":
            columns = columns.replace("`MetricName` String", "`MetricName` LowCardinality(String)")
        yield (
            f"CREATE OR REPLACE TABLE {table} ({columns.replace('DateTime64(9)', time_type)}) "
            f"ENGINE = MergeTree PARTITION BY toDate(TimeUnix) ORDER BY ({order}) {settings}"
        )


def key(**labels):
    return json.dumps(labels, sort_keys=True)


def same(got, wanted, tolerance=1e-9):
    return got.keys() == wanted.keys() and all(
        math.isclose(got[each], value, rel_tol=tolerance, abs_tol=1e-12)
        or (math.isnan(got[each]) and math.isnan(value))
        for each, value in wanted.items()
    )


class Metrics:
    """`admin` may change the tables, and queries read them through `database`."""

    def __init__(self, admin, database, config=None):
        self.admin, self.database, self.config = admin, database, config or MetricsConfig()
        self.executor = Executor(database, WorkflowsConfig())
        # That of the latest expression.
        self.usage = Usage()

    async def create(self, layout="older", settings=""):
        for statement in create_statements(layout, settings):
            await self.admin.query(statement)

    async def insert_gauges(self, rows):
        table = self.config.gauge
        await self.admin.insert(table, (), b"".join(rows), format="JSONEachRow", settings=input_series.INSERT_SETTINGS)

    async def insert(self, table, rows):
        """`TimeUnix` is in seconds."""
        data = "\n".join(json.dumps(row | {"TimeUnix": str(row["TimeUnix"])}) for row in rows).encode()
        await self.admin.insert(
            f"otel_metrics_{table}", (), data, format="JSONEachRow", settings=input_series.INSERT_SETTINGS
        )

    async def over(self, text, grid, recordings=()):
        """For each step, the value of each series by its `key`."""
        scan, deadline = SeriesScan(text, Recordings(recordings)), asyncio.get_running_loop().time() + 120
        self.executor.metrics, self.usage = self.config, Usage()
        caller = Caller("test", None, deadline, self.usage)
        steps = await read_series(self.executor, scan, grid, caller, 10**6, deadline)
        return [
            {key(**json.loads(labels)): value for labels, value in zip(step.keys, step.columns[0], strict=True)}
            for step in steps
        ]

    async def at(self, text, instant, recordings=()):
        return (await self.over(text, Grid(instant), recordings))[0]
