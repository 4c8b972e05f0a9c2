"""Which columns of the exporter's tables make the samples of each kind of series."""

from dataclasses import dataclass

from noemata.support.times import Millis

TIME = "toUnixTimestamp64Milli(toDateTime64(TimeUnix, 3))"
_STALE = "toUInt8(bitAnd(Flags, 1))"
DELTA = "AggregationTemporality = 1"


@dataclass(frozen=True, slots=True)
class Span:
    """The samples in (after, until]."""

    after: Millis
    until: Millis
    with_markers: bool = False

    @property
    def conditions(self) -> list[str]:
        # A bound outside DateTime's range would wrap around in a table's key.
        start, end = (min(max(at + 1, 0), (2**32 - 1) * 1000) for at in (self.after, self.until))
        return [
            f"TimeUnix >= fromUnixTimestamp64Milli(toInt64({start}))",
            f"TimeUnix < fromUnixTimestamp64Milli(toInt64({end}))",
            *([] if self.with_markers else [f"{_STALE} = 0"]),
        ]


@dataclass(frozen=True, slots=True)
class Source:
    """One kind of series that a table's rows give."""

    # A field of `MetricsConfig`.
    table: str
    value: str
    suffix: str = ""
    ending: str = "''"
    delta: str = "0"
    # With a series for each item of the array `value`: the label that tells them apart, and the array of its values.
    label: str | None = None
    bounds: str = ""
    # More items of a sample.
    details: tuple[str, ...] = ()

    def arrays(self, span: Span) -> dict[str, str]:
        """One for each item of a sample, in order. They are gathered several times quicker than an array of tuples."""
        items = {"times": TIME, "points": f"toFloat64({self.value})"}
        items |= {f"detail{number}": detail for number, detail in enumerate(self.details)}
        items |= {"markers": _STALE} if span.with_markers else {}
        arrays = {name: f"groupArray({item})" for name, item in items.items()}
        if self.label:
            arrays["points"] = f"groupArrayForEach(CAST({self.value}, 'Array(Float64)'))"
        return arrays


FLOATS = (
    Source("gauge", "Value", ending="if(MetricUnit = '1', 'ratio', '')"),
    Source("sum", "Value", ending="if(IsMonotonic, 'total', '')", delta=DELTA),
    Source(
        "histogram",
        "arrayPushBack(arrayCumSum(arrayResize(BucketCounts, length(ExplicitBounds))), Count)",
        "_bucket",
        delta=DELTA,
        label="le",
        bounds="arrayPushBack(ExplicitBounds, inf)",
    ),
    Source("summary", "`ValueAtQuantiles.Value`", label="quantile", bounds="`ValueAtQuantiles.Quantile`"),
    *(
        Source(table, column, f"_{column.lower()}", delta="0" if table == "summary" else DELTA)
        for table in ("histogram", "exponential_histogram", "summary")
        for column in ("Sum", "Count")
    ),
)
