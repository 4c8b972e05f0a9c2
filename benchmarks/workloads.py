"""The spans, and the rules that are run over them, both as workflows and as plain SQL."""

from dataclasses import dataclass

SPANS = 2_000_000
SERVICES = 50
FRAME = {"view": {"tables": [{"from": {"table": "otel_traces"}, "timestamp": "Timestamp"}]}}


def load_spans(clickhouse, minutes=20, minutes_before_now=6):
    """By default most spans lie ahead, so that every window is full for as long as a measurement lasts."""
    clickhouse.sql("CREATE DATABASE IF NOT EXISTS otel")
    clickhouse.sql("""
        CREATE OR REPLACE TABLE otel.otel_traces (
            Timestamp DateTime64(9) CODEC(Delta, ZSTD(1)), TraceId String CODEC(ZSTD(1)),
            ServiceName LowCardinality(String) CODEC(ZSTD(1)), SpanName LowCardinality(String) CODEC(ZSTD(1)),
            Duration UInt64 CODEC(ZSTD(1)), StatusCode LowCardinality(String) CODEC(ZSTD(1))
        ) ENGINE = MergeTree PARTITION BY toDate(Timestamp) ORDER BY (ServiceName, SpanName, toDateTime(Timestamp))""")
    clickhouse.sql(f"""
        INSERT INTO otel.otel_traces
        SELECT now64(9) - toIntervalMinute({minutes_before_now})
                   + toIntervalMicrosecond(number * {minutes * 60_000_000 // SPANS}),
               hex(sipHash128(number)), 'service-' || toString(number % {SERVICES}),
               'operation-' || toString(cityHash64(number, 1) % 4), cityHash64(number, 2) % 1000000000,
               if(cityHash64(number, 3) % 100 = 0, 'Error', 'Unset')
        FROM numbers({SPANS})""")
    clickhouse.sql("OPTIMIZE TABLE otel.otel_traces FINAL")


@dataclass(frozen=True)
class Rule:
    value: str
    where: str | None = None
    group_by: str | None = None
    window_seconds: int = 300

    def workflow(self, every):
        detector = {"value": self.value, "above": 0.99, "window": f"{self.window_seconds}s"}
        detector |= {name: text for name in ("where", "group_by") if (text := getattr(self, name))}
        return {"schedule": {"every": every}, "execute": {"@detector/threshold": detector}}

    def sql(self, end):
        """`end` is a DateTime64 expression."""
        return (
            f"SELECT {self.group_by + ', ' if self.group_by else ''}{self.value} AS value FROM otel.otel_traces "
            f"WHERE Timestamp >= {end} - {self.window_seconds} AND Timestamp < {end}"
            f"{' AND ' + self.where if self.where else ''}{' GROUP BY ' + self.group_by if self.group_by else ''}"
        )


def _slow_share(number):
    """No two rules have the same aggregate, so a shared scan saves reading and grouping, but no arithmetic."""
    return f"countIf(Duration > {500_000_000 + number * 10_000}) / count()"


def _service(number):
    return f"ServiceName = 'service-{number % SERVICES}'"


def one_view(number):
    return Rule(_slow_share(number), group_by="ServiceName")


def one_service(number):
    return Rule(_slow_share(number), where=_service(number))


def own_filter(number):
    where = f"{_service(number)} AND Duration > {number * 1000}"
    return Rule(_slow_share(number), where=where, window_seconds=60 + number % 240)


WORKLOADS = {"one-view": one_view, "one-service": one_service, "own-filter": own_filter}
