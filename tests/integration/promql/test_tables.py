"""The exporter's rows, seen as Prometheus's series."""

import json
import math
import re

import pytest

from noemata.config.metrics import MetricsConfig
from noemata.promql.grid import Grid
from noemata.promql.query import SeriesScan
from noemata.promql.recording import Recording
from noemata.support.errors import NoemataError
from tests.harness.promql import LAYOUTS, key, same

T0 = 1_772_359_200
NOW = (T0 + 240) * 1000
RESOURCE = {"service.name": "api", "service.namespace": "shop", "service.instance.id": "i1", "host.name": "h1"}
OWN = {"job": "shop/api", "instance": "i1"}
COUNTER = {"AggregationTemporality": 2, "IsMonotonic": True}


def points(name, values, resource=RESOURCE, **fields):
    """One a minute. A value that is a dict has the row's fields."""
    common = {"MetricName": name, "ResourceAttributes": resource, "ServiceName": resource.get("service.name", "")}
    return [
        common | fields | {"TimeUnix": T0 + 60 * minute} | (value if isinstance(value, dict) else {"Value": value})
        for minute, value in enumerate(values)
        if value is not None
    ]


async def values(metrics, text, recordings=()):
    """At NOW, which a grid must agree with."""
    got = await metrics.at(text, NOW, recordings)
    assert same((await metrics.over(text, Grid(NOW - 120_000, 60_000, 3), recordings))[2], got)
    return got


async def value(metrics, text):
    [only] = (await values(metrics, text)).values()
    return only


NAMES = [
    ("gauge", "system.cpu.load_average.1m", "{thread}", {}, "system_cpu_load_average_1m"),
    ("gauge", "system.cpu.utilization", "1", {}, "system_cpu_utilization_ratio"),
    ("gauge", "disk_io/read-speed", "By/s", {}, "disk_io_read_speed_bytes_per_second"),
    ("gauge", "temperature", "Cel", {}, "temperature_celsius"),
    ("gauge", "queue_oldest.age", "widgets", {}, "queue_oldest_age_widgets"),
    ("sum", "system.network.io", "By", COUNTER, "system_network_io_bytes_total"),
    ("sum", "db.total.time", "ms", COUNTER, "db_time_milliseconds_total"),
    ("sum", "node_cpu_seconds_total", "s", COUNTER, "node_cpu_seconds_total"),
    ("sum", "jobs_done", "", COUNTER, "jobs_done_total"),
    ("gauge", "hits.ratio.cache", "1", {}, "hits_cache_ratio"),
    ("gauge", "sent.bytes.total", "By", {}, "sent_bytes_total"),
    ("gauge", "arrivals", "{request}/s", {}, "arrivals_per_second"),
    ("gauge", "oven.heat", "[degF]", {}, "oven_heat_degF"),
    ("sum", "pool.size", "1", {"AggregationTemporality": 2}, "pool_size"),
    ("sum", "jvm.memory.used", "By", {"AggregationTemporality": 2}, "jvm_memory_used_bytes"),
]


@pytest.mark.every_release
async def test_a_metric_is_found_under_its_stored_name_and_its_translation(metrics):
    await metrics.create("newest")
    for number, (table, stored, unit, fields, _) in enumerate(NAMES):
        await metrics.insert(table, points(stored, [number], MetricUnit=unit, **fields))
    for number, (*_, translated) in enumerate(NAMES):
        assert await metrics.at(translated, NOW) == {key(__name__=translated, **OWN): number}
    # A pattern is matched against every name's translation, which must be the same.
    everything = await metrics.at('{__name__=~".+", __name__!~"jobs_done|temperature|arrivals"}', NOW)
    assert everything == {
        key(__name__=translated if re.search("[./]", stored) else stored, **OWN): number
        for number, (_, stored, *_, translated) in enumerate(NAMES)
        if stored not in ("jobs_done", "temperature", "arrivals")
    }
    assert await value(metrics, '{"system.network.io"} + jobs_done') == 5 + 8
    assert await metrics.at("system_network_io_seconds_total or system_network_io", NOW) == {}
    found = await metrics.at('{__name__=~"system_.+|jobs.*", __name__!~".*_1m"}', NOW)
    names = {json.loads(labels)["__name__"] for labels in found}
    assert names == {"system_cpu_utilization_ratio", "system_network_io_bytes_total", "jobs_done"}


@pytest.mark.every_release
async def test_labels_come_from_the_point_and_the_resource(metrics):
    await metrics.create()
    metrics.config = MetricsConfig(resource_attributes=["host.name"])
    text = "it's \\ `é`\n{x:String} %s"
    attributes = {"http.route": "/a", "http_route": "/b", "2xx": text, "empty": "", "job": "ignored"}
    reordered = dict(reversed(attributes.items()))
    moved = RESOURCE | {"k8s.node": "n2"}
    rows = points("m", [1, {"Value": 2, "Attributes": reordered}, {"Value": 3, "ResourceAttributes": moved}])
    await metrics.insert("gauge", [{"Attributes": attributes} | row for row in rows] * 2)
    labels = {"http_route": "/a;/b", "key_2xx": text, "host_name": "h1", **OWN}
    selector = f'm{{job="shop/api", "http.route"="/a;/b", key_2xx={json.dumps(text)}, host_name="h1", instance="i1"}}'
    assert await values(metrics, f"sum_over_time({selector}[5m])") == {key(**labels): 6}
    assert await metrics.at('m{job="api"} or m{empty!=""}', NOW) == {}
    assert await values(metrics, "group by (k8s_node, host_name, job) (target_info{job='shop/api'})") == {
        key(host_name="h1", job="shop/api"): 1,
        key(host_name="h1", job="shop/api", k8s_node="n2"): 1,
    }


@pytest.mark.every_release
async def test_a_pattern_finds_what_go_finds(metrics):
    await metrics.create()
    found = {"café?": "caf", "[]abcd]x": "ax", r"\x41bcd": "Abcd", r"\pLfoo": "xfoo", "(?U)pod.*": "pod1"}
    texts = [*found.values(), "CAF"]
    await metrics.insert("gauge", [row for text in texts for row in points("m", [1], {}, Attributes={"t": text})])
    replaced = (f'label_replace(m{{t=~`{each}`}}, "u", "$0", "t", `{each}`)' for each in found)
    assert await metrics.at(" or ".join(replaced), NOW) == {key(__name__="m", t=t, u=t): 1 for t in found.values()}


async def test_two_libraries_that_send_one_counter_make_no_resets(metrics):
    await metrics.create()
    for scope, start in (("one", 1_000_000), ("other", 1_000_005)):
        await metrics.insert("sum", points("m_total", range(start, start + 50, 10), ScopeName=scope, **COUNTER))
    assert await value(metrics, "increase(m_total[5m])") == 50


async def test_hosts_that_labels_do_not_tell_apart_are_not_taken_for_one_series(metrics):
    await metrics.create()
    await metrics.insert("gauge", [row for host in "ab" for row in points("m", [1, 2], {"host.name": host})])
    with pytest.raises(NoemataError, match=r"metrics\.resource_attributes"):
        await metrics.at("m", NOW)
    metrics.config = MetricsConfig(resource_attributes=["host.name"])
    assert await metrics.at("m * 1", NOW) == {key(host_name="a"): 2, key(host_name="b"): 2}


async def test_a_staleness_marker_is_no_value_and_deltas_add_up(metrics):
    await metrics.create()
    marker = {"Value": 0, "Flags": 1}
    await metrics.insert("gauge", points("up", [1, 1, 1, marker]))
    await metrics.insert("sum", points("runs_total", [100, 110, marker, 130, 140], **COUNTER))
    await metrics.insert("sum", points("hits", [7, 5, None, 1, 3], AggregationTemporality=1, IsMonotonic=True))
    assert await values(metrics, "up") == {}
    assert await value(metrics, "min_over_time(up[5m])") == 1
    assert await value(metrics, "increase(runs_total[5m])") == 50
    assert await value(metrics, "increase(hits_total[4m])") == 9
    assert await value(metrics, "rate(hits_total[1m])") == pytest.approx(3 / 60)
    # One more in the same instant, which arrives twice.
    await metrics.insert("sum", points("hits", [*[None] * 4, 2], AggregationTemporality=1, IsMonotonic=True) * 2)
    assert await value(metrics, "increase(hits_total[4m])") == 11


@pytest.mark.every_release
async def test_histograms_and_summaries_have_prometheus_series(metrics):
    await metrics.create()
    counts = [{"BucketCounts": [n, 2 * n, n], "Count": 4 * n, "Sum": 3.0 * n} for n in range(100, 105)]
    fields = {"ExplicitBounds": [0.25, 1], "MetricUnit": "s", "AggregationTemporality": 2}
    await metrics.insert("histogram", points("http.duration", counts, **fields))
    quantiles = {"ValueAtQuantiles.Quantile": [0.5, 1], "ValueAtQuantiles.Value": [3, 8], "Count": 2, "Sum": 11}
    await metrics.insert("summary", points("gc", [quantiles]))
    name = "http_duration_seconds"
    assert await values(metrics, f"sum by (le) ({name}_bucket)") == {
        key(le="0.25"): 104,
        key(le="1"): 312,
        key(le="+Inf"): 416,
    }
    assert await value(metrics, f'{name}_bucket{{le="1.0"}} / ignoring (le) {name}_count') == 0.75
    assert await value(metrics, f'{name}_bucket{{le="2.5e-01"}}') == 104
    recorded = [Recording("job:took", f"sum by (le) ({name}_bucket)")]
    assert await values(metrics, 'job:took{le="1.0"}', recorded) == {key(__name__="job:took", le="1"): 312}
    assert await metrics.at("sum(job:took{le!~`1\\.0|0.25`})", NOW, recorded) == {key(): 416}
    assert await value(metrics, f"histogram_quantile(0.5, rate({name}_bucket[5m]))") == pytest.approx(0.625)
    assert (
        await value(metrics, f'gc{{quantile="1"}} + ignoring (quantile) gc_sum / gc_count + on () {name}_sum') == 325.5
    )


@pytest.mark.every_release
async def test_exponential_histograms_of_different_scales_give_quantiles(metrics):
    await metrics.create()

    def point(scale, offset, counts, zero=0):
        fields = {"Scale": scale, "PositiveOffset": offset, "PositiveBucketCounts": counts, "ZeroCount": zero}
        return fields | {"Count": sum(counts) + zero, "Sum": 2.0 * sum(counts), "AggregationTemporality": 2}

    # Within the range, one gains 10 in (1, 2], and 10 in (2, 4] after a restart. The other gains 20 in (0.25, 0.5].
    first = [point(1, 0, [500, 500]), point(0, 0, [1010]), point(0, 1, [4]), point(0, 1, [7]), point(0, 1, [10])]
    second = [point(1, -4, [900 + n, 900 + n]) for n in (0, 2, 5, 7, 10)]
    await metrics.insert("exponential_histogram", points("took", first, MetricUnit="s", Attributes={"n": "1"}))
    await metrics.insert("exponential_histogram", points("took", second, MetricUnit="s", Attributes={"n": "2"}))
    rate = "sum by (job) (rate(took_seconds[5m]))"
    assert await value(metrics, f"histogram_quantile(0.25, {rate})") == pytest.approx(0.25 * math.sqrt(2))
    assert await value(metrics, f"histogram_fraction(0.5, 2, {rate})") == pytest.approx(0.25)
    assert await value(metrics, 'histogram_avg(took{n="1"}) + took_seconds_count') == 12
    assert await value(metrics, "count(took_seconds) or absent(took_seconds) or absent(rate(took_seconds[5m]))") == 2
    recorded = await metrics.at("histogram_quantile(1, job:took:rate)", NOW, [Recording("job:took:rate", rate)])
    assert same(recorded, {key(job="shop/api"): 4})
    there = f"absent({rate}) or absent(job:took:rate)"
    assert await metrics.at(there, NOW, [Recording("job:took:rate", rate)]) == {}
    with pytest.raises(NoemataError, match="only rate, increase and sum"):
        await metrics.at("histogram_quantile(0.5, irate(took_seconds[5m]))", NOW)


async def test_a_name_is_read_from_every_table_that_has_it_in_the_range(metrics):
    await metrics.create()
    await metrics.insert("sum", points("m_count", [1, 2], **COUNTER))
    await metrics.insert("summary", points("m", [None, None, {"Count": 4}]))
    await metrics.insert("histogram", points("m", [*[None] * 4, {"Count": 8}]))
    assert await value(metrics, "sum_over_time(m_count[5m])") == 15
    assert await value(metrics, "m_count offset 4m + last_over_time(m_count[1m])") == 9


async def test_a_metric_that_moves_to_another_table_is_followed_at_once(metrics):
    await metrics.create()
    await metrics.insert("gauge", points("m", [1, 2]))
    assert await value(metrics, "sum_over_time(m[5m])") == 3
    await metrics.insert("sum", points("m", [None, None, 4, 8], AggregationTemporality=2))
    assert await value(metrics, "sum_over_time(m[5m])") == 15


@pytest.mark.every_release
async def test_a_resource_is_one_series_in_any_order_of_its_keys(metrics):
    await metrics.create()
    resource = {"host.name": "a", "os.type": "linux"}
    await metrics.insert("gauge", points("m", [1, None, 4], resource))
    await metrics.insert("gauge", points("m", [None, 2, None, 8], dict(reversed(resource.items()))))
    assert await values(metrics, "sum_over_time(m[5m])") == {key(): 15}


async def test_recording_rules_are_expanded_where_they_are_used(metrics):
    await metrics.create()
    await metrics.insert("gauge", points("m", [1, 2, 3, 4, 5]))
    rules = [
        Recording("job:m", "sum by (job) (m)", {"kind": "fast"}),
        Recording("job:m", 'job:m{kind="fast"} * 10', {"kind": "slow"}, interval=120_000),
        Recording("m", "vector(7)", {"job": "made up"}),
    ]
    with pytest.raises(NoemataError, match="same labels"):
        await metrics.at("twice:m", NOW, [Recording("twice:m", "m"), Recording("twice:m", "m + 1")])
    assert await values(metrics, 'sum by (kind) (sum_over_time(job:m{job="shop/api"}[5m]))', rules[:2]) == {
        key(kind="fast"): 15,
        key(kind="slow"): 90,
    }
    assert await values(metrics, "sum by (job) (m offset 1m)", rules) == {key(job="shop/api"): 4, key(job="made up"): 7}


@pytest.mark.every_release
@pytest.mark.parametrize("layout", LAYOUTS)
async def test_each_sort_order_prunes_by_name_service_and_time(metrics, layout):
    await metrics.create(layout, "SETTINGS index_granularity = 16")
    names = ["node_a_b", "node_a_b_c_d", "node_a_x", "node_z", "sys.a.b", "sys.z.b", "sys_a_y"]
    await metrics.admin.query(
        "INSERT INTO otel_metrics_gauge (ServiceName, MetricName, TimeUnix, Value) "
        f"SELECT arrayJoin(['a', 'b']), arrayJoin({names}), toDateTime({T0} + 15 * number), 1 FROM numbers(2400)"
    )
    for text in ('node_a_b{job="a"}', 'rate(sys_a_b{job=~"b"}[5m])'):
        sql = SeriesScan(text).sql(Grid((T0 + 18_000) * 1000), metrics.config, 10)
        estimate = await metrics.admin.query(f"EXPLAIN ESTIMATE {sql}", settings={"enable_analyzer": 1})
        rows = sum(int(line.split(b"\t")[3]) for line in estimate.splitlines())
        # One series of the 14 has 2,400 rows.
        assert 0 < rows < 400, text
