import logging

import aiohttp
import pytest

from noemata.server.app import serving
from noemata.support import times
from noemata.support.errors import UsageError
from noemata.telemetry import workflow_series
from noemata.telemetry.telemetry import Telemetry
from tests.harness.metrics import Scrape
from tests.harness.samples import REF, run_record


@pytest.fixture
async def telemetry(workspace):
    async with Telemetry(workspace.configure().config, None, "pod-1") as telemetry:
        yield telemetry


def series(telemetry, ref=REF):
    """The workflow's series, by the end of their name and their outcome."""
    return {
        sample.name.removeprefix("noemata_workflow_") + sample.labels.get("outcome", ""): sample.value
        for sample in Scrape(telemetry.metrics.render()).samples
        if sample.labels.get("workflow") == ref
    }


async def test_a_gained_workflow_starts_at_zero_under_any_name(telemetry):
    ref = '@frames/é "x"\\\n/a.workflows.json#b'
    telemetry.workflow_gained(ref)
    counters = ["runs_totalsucceeded", "runs_totalfailed", "runs_totalyielded", "occurrences_skipped_total"]
    counters += ["query_seconds_total", "state_lost_total", "template_errors_total"]
    assert series(telemetry, ref) == dict.fromkeys([*counters, "invalid", "firing_instances", "last_run_failed"], 0)


async def test_gauges_follow_the_record_and_then_the_runs(telemetry):
    telemetry.workflow_gained(REF)
    telemetry.state_loaded(REF, firing=2, last_success=1500, failing=True)
    telemetry.next_occurrence(REF, 60_000)
    telemetry.occurrences_skipped(REF, 4)
    telemetry.state_lost(REF, "missing")
    telemetry.run_finished(run_record(outcome="yielded", query_seconds=1))
    telemetry.run_finished(run_record(outcome="failed", query_seconds=0.5))
    expected = {"firing_instances": 2, "last_success_timestamp_seconds": 1.5, "last_run_failed": 1}
    expected |= {"next_occurrence_timestamp_seconds": 60, "occurrences_skipped_total": 4, "state_lost_total": 1}
    expected |= {"runs_totalfailed": 1, "runs_totalyielded": 1, "query_seconds_total": 1.5}
    assert series(telemetry).items() >= expected.items()

    telemetry.run_finished(run_record(1_000_000, firing=3, template_errors=("a", "b"), lag_seconds=None))
    expected = {"firing_instances": 3, "last_success_timestamp_seconds": 1000.255, "last_run_failed": 0}
    assert series(telemetry).items() >= (expected | {"template_errors_total": 2}).items()
    scrape = Scrape(telemetry.metrics.render())
    assert scrape.value("noemata_workflow_run_duration_seconds_count") == 3
    assert scrape.value("noemata_schedule_lag_seconds_count") == 2


async def test_late_news_does_not_bring_back_a_lost_workflow(telemetry):
    telemetry.workflow_gained(REF)
    telemetry.workflow_lost(REF)
    telemetry.run_finished(run_record(outcome="failed"))
    telemetry.state_loaded(REF, firing=1, last_success=1, failing=True)
    telemetry.next_occurrence(REF, 1)
    assert series(telemetry) == {}


async def test_a_manual_run_of_another_replicas_workflow_is_counted_but_sets_no_gauge(telemetry):
    telemetry.run_finished(run_record(outcome="failed", trigger="manual"))
    assert series(telemetry)["runs_totalfailed"] == 1
    assert all("_total" in name for name in series(telemetry))


async def test_an_invalid_workflow_is_flagged_and_logged_until_it_is_mended(telemetry, caplog):
    for message in ("bad", "bad", "worse"):
        telemetry.invalid_workflows({REF: message})
    assert series(telemetry) == {"invalid": 1}
    assert [record.error for record in caplog.records] == ["bad", "worse"]
    telemetry.invalid_workflows({})
    assert series(telemetry) == {}


async def test_a_runs_log_level_follows_its_outcome(telemetry, caplog):
    caplog.set_level(logging.DEBUG, "noemata")
    for outcome in ("succeeded", "yielded", "failed"):
        telemetry.run_finished(run_record(outcome=outcome))
    logged = [(record.message, vars(record)["run.outcome"], record.levelname) for record in caplog.records]
    levels = {"succeeded": "DEBUG", "yielded": "INFO", "failed": "ERROR"}
    assert logged == [("noemata.workflow.run", *pair) for pair in levels.items()]


async def test_probes_and_metrics_need_no_login(workspace, telemetry):
    config = workspace.configure(server={"port": 0}).config
    telemetry.dependency_checked("clickhouse", False)
    probes = {"alive": lambda: True, "ready": lambda: False}
    async with serving(config, telemetry.metrics, **probes) as url, aiohttp.ClientSession(url) as client:
        assert [(await client.get(path)).status for path in ("/healthz", "/readyz")] == [200, 503]
        reply = await client.get("/metrics")
        assert reply.headers["Content-Encoding"] == "gzip"
        assert Scrape(await reply.text()).value("noemata_scheduler_dependency_up", dependency="clickhouse") == 0

        taken = workspace.configure(server={"port": int(url.rpartition(":")[2])}).config
        with pytest.raises(UsageError, match=r"already in use; change server\.host or server\.port"):
            async with serving(taken, telemetry.metrics, **probes):
                pass


@pytest.mark.parametrize(
    ("mode", "listed"),
    [("auto", {"", "failing", "late", "bad"}), ("unhealthy", {"", "failing", "late", "bad"}), ("none", {""})],
)
async def test_leaving_workflows_out_keeps_the_totals_and_what_alerts_look_at(workspace, monkeypatch, mode, listed):
    monkeypatch.setattr(workflow_series, "MAX_LISTED", 2)
    async with Telemetry(workspace.configure(telemetry={"workflow_metrics": mode}).config, None, "pod") as telemetry:
        for name in ("healthy", "moved", "failing", "late"):
            telemetry.workflow_gained(name)
            telemetry.run_finished(run_record(workflow=name))
            telemetry.next_occurrence(name, 5000 if name == "late" else times.now())
        telemetry.run_finished(run_record(workflow="failing", outcome="failed"))
        telemetry.workflow_lost("moved")
        telemetry.invalid_workflows({"bad": "a typo"})
        scrape = Scrape(telemetry.metrics.render())
    assert {each.labels["workflow"] for each in scrape.samples if "workflow" in each.labels} == listed
    runs = [scrape.value("noemata_workflow_runs_total", outcome=outcome) for outcome in ("succeeded", "failed")]
    gauges = [scrape.value(f"noemata_workflow_{name}") for name in ("last_run_failed", "invalid")]
    due = min(each.value for each in scrape.samples if "next_occurrence" in each.name)
    assert (runs, gauges, due) == ([4, 1], [1, 1], 5)
