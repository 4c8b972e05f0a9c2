"""Each alert as timelines, which promtool checks against the rule file and against a deployment's PrometheusRule."""

import re

import pytest
import yaml

from noemata_operator.alerts import ALERTS, OPERATOR_ALERTS, rule_groups
from noemata_operator.children.naming import Key
from tests.harness.node import run
from tests.harness.processes import REPOSITORY

PLACE = {"namespace": "alerts", "noemata_deployment": "prod"}
POD = 'namespace="alerts",noemata_deployment="prod",pod="a"'
OTHER_POD = POD.replace('pod="a"', 'pod="b"')
RESOURCE = 'namespace="noemata-system",resource_namespace="alerts",noemata_deployment="prod"'
W = {"workflow": "w"}
FAILED = f'noemata_workflow_runs_total{{{POD},workflow="w",outcome="failed"}}'
LAST_FAILED = f'noemata_workflow_last_run_failed{{{POD},workflow="w"}}'
NEXT = f'noemata_workflow_next_occurrence_timestamp_seconds{{{POD},workflow="w"}}'
SKIPPED = f'noemata_workflow_occurrences_skipped_total{{{POD},workflow="w"}}'
DESIRED = f"noemata_deployment_desired_schedulers{{{RESOURCE}}}"
UP = f"noemata_build_info{{{POD}}}"


def deliveries(outcome):
    return f'noemata_delivery_events_total{{{POD},destination="d",outcome="{outcome}"}}'


def lag(under_a_minute):
    bucket = f'noemata_schedule_lag_seconds_bucket{{{POD},le="%s"}}'
    return {bucket % 60: f"0+{under_a_minute}x30", bucket % 120: "0+100x30", bucket % "+Inf": "0+100x30"}


def reaching(pod):
    return f'noemata_scheduler_dependency_up{{{pod},dependency="keeper"}}'


# By alert: a name, the series with one sample a minute, the alert's own labels, and whether it fires at each minute.
TIMELINES = {
    "NoemataWorkflowRunFailed": [
        ("healthy", {FAILED: "0x20", LAST_FAILED: "0x20"}, W, {0: False, 20: False}),
        ("one failure between scrapes", {FAILED: "0x9 1x20", LAST_FAILED: "0x30"}, W, {9: False, 10: True, 16: False}),
        ("the first, before any scrape, then successes", {FAILED: "_x3 1x20"}, W, {2: False, 3: True, 9: False}),
        ("a daily workflow stays failed", {FAILED: "0 1x100", LAST_FAILED: "0 1x100"}, W, {100: True}),
        ("after a handover", {FAILED: "0x20", LAST_FAILED: "1x20"}, W, {0: True, 20: True}),
        ("an old failure, after a gap in scrapes", {FAILED: "1x20 stale _x15 1x10"}, W, {38: False}),
        ("a restart", {FAILED: "3x20 0x10"}, W, {22: False}),
    ],
    "NoemataWorkflowInvalid": [
        (
            "until mended",
            {f'noemata_workflow_invalid{{{POD},workflow="w"}}': "1x5 0x5"},
            W,
            {1: False, 3: True, 7: False},
        ),
    ],
    "NoemataWorkflowNotRunning": [
        ("on time", {NEXT: "60+60x30"}, W, {30: False}),
        ("daily", {NEXT: "86400x60"}, W, {60: False}),
        ("stuck", {NEXT: "60x30"}, W, {10: False, 14: True}),
    ],
    "NoemataWorkflowOccurrencesSkipped": [
        ("none", {SKIPPED: "0x9"}, W, {9: False}),
        ("by a new pod, before any scrape", {SKIPPED: "_x3 40x30"}, W, {3: True, 25: False}),
    ],
    "NoemataWorkflowStateLost": [
        (
            "once",
            {f'noemata_workflow_state_lost_total{{{POD},workflow="w"}}': "0x4 1x30"},
            W,
            {4: False, 5: True, 30: False},
        ),
    ],
    "NoemataScheduleLagHigh": [("a few late", lag(95), {}, {20: False}), ("many", lag(50), {}, {5: False, 20: True})],
    "NoemataDeliveryDropped": [
        ("delivered", {deliveries("delivered"): "0+9x9", deliveries("dropped"): "0x9"}, {}, {9: False}),
        ("dropped", {deliveries("dropped"): "0x4 7x30"}, {"destination": "d"}, {4: False, 5: True, 30: False}),
        ("both", {deliveries("dropped"): "0+1x9", deliveries("failed"): "0+1x9"}, {"destination": "d"}, {5: True}),
        ("failed before any scrape", {deliveries("failed"): "2x9"}, {"destination": "d"}, {0: True}),
    ],
    "NoemataDestinationDown": [
        (
            "down",
            {f'noemata_delivery_up{{{POD},destination="d"}}': "0x9 1"},
            {"destination": "d"},
            {4: False, 6: True, 10: False},
        ),
    ],
    "NoemataDependencyDown": [
        ("a blip", {reaching(POD): "1 0 1x9"}, {}, {1: False, 3: False}),
        ("one pod", {reaching(POD): "0x9", reaching(OTHER_POD): "1x9"}, {"dependency": "keeper"}, {3: True}),
        (
            "every pod",
            {reaching(POD): "0x9", reaching(OTHER_POD): "0x9"},
            {"dependency": "keeper"},
            {1: False, 3: True},
        ),
    ],
    "NoemataNoScheduler": [
        ("gone", {DESIRED: "2x20", UP: "1x4 stale"}, {}, {4: False, 9: False, 11: True}),
        ("scaled to zero", {DESIRED: "0x20"}, {}, {20: False}),
        ("up, with the operator not scraped", {UP: "1x20"}, {}, {20: False}),
    ],
    "NoemataDeploymentNotReady": [
        ("stalled", {f"noemata_deployment_ready{{{RESOURCE}}}": "0x20 1"}, {}, {14: False, 16: True, 21: False}),
    ],
    "NoemataWorkspaceNotReady": [
        (
            "refused",
            {f'noemata_workspace_ready{{{RESOURCE},workspace="s"}}': "0x20"},
            {"workspace": "s"},
            {14: False, 16: True},
        ),
    ],
}


def promtool_test(folder, rules, alert, timelines, place=PLACE):
    def case(name, series, labels, verdicts):
        labelled = ",".join(f'{label}="{value}"' for label, value in (place | labels).items())
        fired = [{"labels": f"{{{labelled}}}", "value": 1}]
        firing = f'max without (alertname, alertstate, severity) (ALERTS{{alertname="{alert}",alertstate="firing"}})'
        return {
            "name": name,
            "interval": "1m",
            "input_series": [{"series": selector, "values": values} for selector, values in series.items()],
            "promql_expr_test": [
                {"expr": firing, "eval_time": f"{minute}m", "exp_samples": fired if fires else []}
                for minute, fires in verdicts.items()
            ],
        }

    tests = {"rule_files": [str(rules)], "evaluation_interval": "1m", "tests": [case(*each) for each in timelines]}
    (folder / "tests.yaml").write_text(yaml.safe_dump(tests))
    run("promtool", "test", "rules", folder / "tests.yaml")


@pytest.fixture
def rule_file():
    return REPOSITORY / "manifests/monitoring/rules.yaml"


@pytest.fixture
def prometheus_rule(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": rule_groups(Key("alerts", "prod"))}))
    return tmp_path / "rules.yaml"


@pytest.mark.parametrize("source", ["rule_file", "prometheus_rule"])
@pytest.mark.parametrize("alert", [alert.name for alert in ALERTS])
def test_its_timelines(request, tmp_path, source, alert):
    promtool_test(tmp_path, request.getfixturevalue(source), alert, TIMELINES[alert])


@pytest.mark.parametrize("source", ["rule_file", "prometheus_rule"])
def test_a_clickhouse_outage_alerts_though_no_run_fails(request, tmp_path, source):
    """ClickHouse is down from minute 5 to 24. Nothing is admitted, so the next occurrence stands still."""
    series = {
        reaching(POD).replace("keeper", "clickhouse"): "1x4 0x19 1x9",
        NEXT: "60+60x4 300x19 1560+60x9",
        FAILED: "0x34",
        LAST_FAILED: "0x34",
    }
    expected = {
        "NoemataDependencyDown": ({"dependency": "clickhouse"}, {6: False, 7: True, 24: True, 25: False}),
        "NoemataWorkflowNotRunning": (W, {16: False, 17: True, 24: True, 25: False}),
        "NoemataWorkflowRunFailed": (W, dict.fromkeys(range(35), False)),
    }
    for alert, (labels, verdicts) in expected.items():
        promtool_test(tmp_path, request.getfixturevalue(source), alert, [("outage", series, labels, verdicts)])


def test_a_prometheus_rule_ignores_other_deployments(tmp_path, prometheus_rule):
    series = {LAST_FAILED.replace('"prod"', '"other"'): "1x9"}
    promtool_test(tmp_path, prometheus_rule, "NoemataWorkflowRunFailed", [("other", series, W, {5: False})])


def test_no_scheduler_fires_when_nothing_at_all_is_scraped(tmp_path, prometheus_rule, rule_file):
    timelines = [("nothing", {}, {}, {4: False, 6: True})]
    promtool_test(tmp_path, prometheus_rule, "NoemataNoScheduler", timelines)
    promtool_test(tmp_path, rule_file, "NoemataNoScheduler", timelines, place={})


def test_the_rule_file_needs_no_labels_from_kubernetes(tmp_path, rule_file):
    timelines = [("static", {FAILED.replace(POD, 'instance="host:8080"'): "1x3"}, W, {0: True})]
    promtool_test(tmp_path, rule_file, "NoemataWorkflowRunFailed", timelines, place={})
    run("promtool", "check", "rules", rule_file)


PASSES = 'noemata_operator_reconciles_total{namespace="n",outcome="failed"}'
WATCHES = 'noemata_operator_watch_failures_total{namespace="n",resource_namespace="web"}'
OPERATOR_TIMELINES = {
    "NoemataOperatorAbsent": [
        ("gone", {'noemata_operator_leader{pod="a"}': "1x4 stale"}, {}, {4: False, 14: False, 16: True}),
        ("only a standby", {'noemata_operator_leader{pod="a"}': "0x20"}, {}, {11: True}),
    ],
    "NoemataOperatorFailing": [
        ("once", {PASSES: "0x4 1x30"}, {}, dict.fromkeys(range(30), False)),
        ("always", {PASSES: "0+3x30"}, {"namespace": "n"}, {9: False, 12: True}),
    ],
    "NoemataOperatorCannotWatch": [
        ("once", {WATCHES: "0x4 1x40"}, {}, dict.fromkeys(range(40), False)),
        ("always", {WATCHES: "0+1x30"}, {"namespace": "n", "resource_namespace": "web"}, {14: False, 17: True}),
    ],
}


@pytest.mark.parametrize("alert", [alert.name for alert in OPERATOR_ALERTS])
def test_the_operators_timelines(tmp_path, rule_file, alert):
    promtool_test(tmp_path, rule_file, alert, OPERATOR_TIMELINES[alert], place={})


def test_each_alert_has_a_runbook_entry():
    headings = re.findall(r"^### (Noemata\w+)$", (REPOSITORY / "docs/runbook.md").read_text(), re.MULTILINE)
    assert headings == [alert.name for alert in (*ALERTS, *OPERATOR_ALERTS)]
