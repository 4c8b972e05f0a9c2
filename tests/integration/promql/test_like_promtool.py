"""The same random series and expressions go to promtool and to ClickHouse.

Debian's promtool is of Prometheus 2. No sample lies on the edge of a range and counters stay far from 0, so 3 agrees.
"""

import functools
import random
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from noemata.authoring.testing import input_series
from noemata.clickhouse.database import ClickHouseError
from noemata.promql.grid import Grid
from noemata.support.errors import NoemataError
from tests.harness.promql import key, same

INTERVAL = 15_000
GRID = Grid(67_000, 120_000, 12)
EXPRESSIONS = [
    *(f"{name}(requests_total[2m])" for name in ("rate", "increase", "irate", "resets")),
    *(f"{name}(load[3m])" for name in ("delta", "idelta", "deriv", "changes")),
    *(f"{name}_over_time(odd[100s])" for name in ("sum", "avg", "min", "max", "count", "last", "stddev", "present")),
    "quantile_over_time(0.3, load[20m] offset 1m)",
    "predict_linear(load[4m] @ 602, time() / 100)",
    'absent_over_time(load{host="a",zone=~"x"}[5s] offset 13s)',
    'absent(odd{host="b"} > 0)',
    "timestamp(load offset -45s)",
    'load{host=~"a|(?i)B",zone!="y",rack_name=""}',
    'count by (__name__) ({__name__=~"lo.d|odd",host!~"c.*"})',
    *(f"{name} by (zone) (odd)" for name in ("sum", "avg", "min", "max", "group")),
    "stdvar without (host) (load)",
    "quantile by (zone) (scalar(count(load)) / 10, load)",
    "topk by (zone) (2, rate(requests_total[5m])) or bottomk(1, rate(requests_total[7m]))",
    'count_values by (zone) ("v", round(odd, 20) / 1e9)',
    "load % 7 + 2 ^ -sgn(odd) atan2 load",
    "load > odd",
    "50 <= bool load",
    "load * on (zone) group_left (owner) zone_info",
    "zone_info < ignoring (host, owner) group_right load",
    "load > 40 and on (host) odd unless ignoring (host) load > 95",
    "load > 40 and max_over_time(odd[3h]) > 80",
    "load > 70 or odd > 50 or vector(time())",
    "clamp(odd, 10, 60) + clamp_min(ceil(load), 30) - clamp_max(floor(load), 30) + ln(load) * exp(tanh(load / 90))",
    'label_join(label_replace(load, "at", "${2}-$$$n$9", "host", "(?P<n>[ab])(.*)"), "both", "/", "at", "zone")',
    "day_of_year(load * 1e8) + days_in_month(load * 1e8) * 1000 + year(load * -1e9)",
    "scalar(hour()) + day_of_week(load * 1e6)",
    "histogram_quantile(0.9, sum by (le) (rate(latency_bucket[3m])))",
    "histogram_quantile(scalar(max(load)) / 90, latency_bucket)",
    "max_over_time(rate(requests_total[61s500ms])[5m:37s] offset 30s)",
    "deriv(sum(avg_over_time(load[2m1s:41s]))[6m:53s])",
]
FAULTS = [
    "load + on (zone) odd",
    "load + on (zone) group_left load",
    "load + on (zone) zone_info",
    '-{__name__=~"load|odd"}',
    'label_replace(load, "host", "", "", "")',
]


def random_series():
    rng = random.Random(13)

    def with_gaps(values):
        words = [repr(value).replace("inf", "Inf").replace("nan", "NaN") for value in values]
        for _ in range(3):
            start, length = rng.randrange(len(words)), rng.choice([1, 3, 9, 25])
            words[start : start + length] = [rng.choice(["_", "stale"]), *["_"] * (length - 1)]
        return " ".join(words)

    def counter():
        total = 9e6
        for _ in range(100):
            total = total + rng.randrange(50) if rng.random() > 0.05 else total - 1e5
            yield total

    for host, zone in zip(["a", "b", "c", "cc", "d"], "xxyyx", strict=True):
        labels = f'host="{host}",zone="{zone}"'
        yield f"requests_total{{{labels}}}", with_gaps(counter())
        yield f"load{{{labels}}}", with_gaps(rng.choice([50.0, round(rng.uniform(1, 99), 3)]) for _ in range(100))
        odd = [float("nan"), float("inf"), -float("inf"), *range(-20, 90, 2)]
        yield f"odd{{{labels}}}", with_gaps(float(rng.choice(odd)) for _ in range(100))
        step = 0
        for bound in ("0.1", "1", "2.5", "+Inf"):
            step += rng.randrange(9 if bound != "+Inf" else 2)
            yield f'latency_bucket{{{labels},le="{bound}"}}', f"{step * 1000}+{step}x100"
    yield 'zone_info{zone="x",owner="ops"}', "1+0x40 stale"
    yield 'zone_info{zone="x",owner="dev"}', "_x41 1+0x60"
    yield 'zone_info{zone="y"}', "2+0x100"


@functools.cache
def answers():
    """promtool says what it got when a test expects nothing."""
    instants = [GRID.first + step * GRID.interval for step in range(GRID.count)]
    found = {(text, at): {} for text in [*EXPRESSIONS, *FAULTS] for at in instants}
    test = {
        "interval": f"{INTERVAL}ms",
        "input_series": [{"series": series, "values": values} for series, values in random_series()],
        "promql_expr_test": [{"expr": f"{text} # {n}", "eval_time": f"{at}ms"} for n, (text, at) in enumerate(found)],
    }
    # promtool loads no sample after the last instant, and a negative offset reads past it.
    test["promql_expr_test"].append({"expr": "nothing", "eval_time": "30m"})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test.yaml").write_text(yaml.safe_dump({"tests": [test]}))
        done = subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=folder, capture_output=True, text=True)
    cases = list(found)
    for number, got in re.findall(r'# (\d+)", time: \w+,(?: err: |\s+exp: nil\s+got: (.*))', done.stderr):
        samples = re.findall(r"(\{.*?\}) ([^ ,]+)", got)
        found[cases[int(number)]] = {key(**input_series.parse_labels(s)): float(v) for s, v in samples} if got else None
    return {text: [found[text, at] for at in instants] for text in [*EXPRESSIONS, *FAULTS]}


async def load(metrics):
    metrics.config = input_series.GAUGES_ONLY
    await metrics.admin.query(input_series.CREATE_GAUGES)
    await metrics.insert_gauges(
        row
        for series, values in random_series()
        for row in input_series.gauge_rows(input_series.parse_labels(series), values, 0, INTERVAL)
    )


@pytest.mark.every_release
async def test_a_grid_and_an_instant_give_what_promtool_gives(metrics):
    await load(metrics)
    wrong = []
    for number, text in enumerate(EXPRESSIONS):
        wanted, step = answers()[text], number % GRID.count
        assert any(wanted), text
        got = [*await metrics.over(text, GRID), await metrics.at(text, GRID.first + step * GRID.interval)]
        wrong += [(text, a, b) for a, b in zip(got, [*wanted, wanted[step]], strict=True) if not same(a, b)][:1]
    assert not wrong, wrong


@pytest.mark.every_release
async def test_series_that_cannot_be_told_apart_fail_the_query(metrics):
    await load(metrics)
    for text in FAULTS:
        step = answers()[text].index(None)
        with pytest.raises(NoemataError, match="several series") as raised:
            await metrics.at(f"sum({text}) > 1e300", GRID.first + step * GRID.interval)
        assert not isinstance(raised.value, ClickHouseError)
        assert len(str(raised.value)) < 150
    assert await metrics.at("nothing + on (zone) load", GRID.first) == {}
