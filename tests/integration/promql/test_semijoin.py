"""An instant reads a long range only for the instances on the left of `and`. A grid reads it whole."""

import json

import pytest

from noemata.promql import semijoin
from noemata.promql.grid import Grid
from noemata.support.errors import NoemataError

T0 = 1_772_359_200
NOW = (T0 + 240) * 1000
LONG = "sum_over_time(m[6h]) > 0"
# The value of `m`, and then how the series gives its instance.
HOSTS = {
    1: ("resource", "a.b:9100"),
    2: ("resource", "it's é\\\n\0"),
    3: ("attribute", ""),
    4: ("attribute", "c"),
}


@pytest.fixture
async def hosts(metrics):
    await metrics.create()
    await metrics.insert(
        "gauge",
        [
            {
                "MetricName": "m",
                "ResourceAttributes": {"service.instance.id": instance} if place == "resource" else {},
                "Attributes": {"zone": "z"} | ({"instance": instance} if place == "attribute" else {}),
                "TimeUnix": T0 + seconds,
                "Value": value,
            }
            for value, (place, instance) in HOSTS.items()
            for seconds in (0, 60)
        ],
    )
    return metrics


async def instances(metrics, text):
    """And whether the range had a query go before it."""
    whole = (await metrics.over(text, Grid(NOW - 1000, 1000, 2)))[1]
    queries = metrics.usage.queries
    assert await metrics.at(text, NOW) == whole
    return {json.loads(labels).get("instance", "") for labels in whole}, metrics.usage.queries > queries


@pytest.mark.every_release
async def test_each_way_to_name_an_instance_keeps_its_alert(hosts):
    for value, (_, instance) in HOSTS.items():
        assert await instances(hosts, f"m == {value} and {LONG}") == ({instance}, True)
    assert await instances(hosts, f"m == 0 and {LONG}") == (set(), True)


async def test_only_the_range_that_the_left_side_filters_is_cut(hosts):
    everyone, first = {instance for _, instance in HOSTS.values()}, {HOSTS[1][1]}
    for text, wanted in {
        f"m == 1 and {LONG} or {LONG}": (everyone, True),
        f"m == 1 and on (instance) {LONG} or m == 4 and 0 < 2 * min_over_time(m[3h])": (first | {"c"}, True),
        "m == 1 and sum_over_time(m[6h]) * scalar(count(sum_over_time(m[6h]))) == 8": (first, True),
        "m == 1 and on (zone) sum_over_time(m[6h]) == 4": (first, False),
        "m == 1 and ignoring (instance) sum_over_time(m[6h]) == 4": (first, False),
        "m == 1 and topk(1, sum_over_time(m[6h]))": (set(), False),
        "m == 1 unless sum_over_time(m[6h]) > 2": (first, False),
    }.items():
        assert await instances(hosts, text) == wanted, text


async def test_an_instance_that_is_not_utf_8_keeps_its_alert(hosts):
    await hosts.admin.query(
        "INSERT INTO otel_metrics_gauge (MetricName, ResourceAttributes, TimeUnix, Value) "
        f"SELECT 'm', map('service.instance.id', unhex('61FF')), toDateTime({T0}), 9"
    )
    assert await instances(hosts, f"m == 9 and {LONG}") == ({r"a\xff"}, True)


async def test_hosts_that_cannot_be_told_apart_fail_the_rule_before_it_is_due(hosts):
    point = {"MetricName": "n", "Attributes": {"instance": "twice"}}
    rows = [point | {"ResourceAttributes": {"host": host}, "TimeUnix": T0 + at} for host in "ab" for at in (0, 60)]
    await hosts.insert("gauge", rows)
    with pytest.raises(NoemataError, match="several resources"):
        await hosts.at("m == 0 and on (instance) avg_over_time(n[6h])", NOW)


async def test_with_too_many_instances_the_range_is_read_whole(hosts, monkeypatch):
    monkeypatch.setattr(semijoin, "MAX_INSTANCES", 2)
    assert await instances(hosts, f"m < 5 and {LONG}") == ({HOSTS[value][1] for value in range(1, 5)}, True)
