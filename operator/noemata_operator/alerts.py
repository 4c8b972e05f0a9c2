"""The Prometheus alerts: the one source of the rule file and of each deployment's PrometheusRule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Template

from noemata_operator.children.naming import Key
from noemata_operator.resources.fields import Json

RUNBOOK = "docs/runbook.md"
_WHERE = "{{ $labels.namespace }}/{{ $labels.noemata_deployment }}"
_WORKFLOW = "Workflow {{ $labels.workflow }}"


@dataclass(frozen=True, slots=True)
class Alert:
    name: str
    severity: str
    # In a selector, `$pods` narrows to one deployment's schedulers, and `$resource` to the operator's series about it.
    # `$deployment` lists the labels that name a deployment.
    expression: str
    summary: str
    description: str
    pending: str | None = None


def _increased(counter: str, matcher: str, window: str) -> str:
    """`increase` alone misses a count that was already above zero when its series was first scraped."""
    series = f"{counter}{{{matcher}$pods}}"
    return f"increase({series}[{window}]) > 0\n  or ({series} > 0 unless last_over_time({series}[1h] offset {window}))"


def _from_operator(metric: str, more_labels: str = "") -> str:
    renamed = f'label_replace({metric}{{$resource}}, "namespace", "$$1", "resource_namespace", "(.*)")'
    return f"max by ($deployment{more_labels}) ({renamed})"


_DESIRED = _from_operator("noemata_deployment_desired_schedulers")
_FAILED_RUNS = _increased("noemata_workflow_runs_total", 'outcome="failed",', "5m")
_LOST_EVENTS = _increased("noemata_delivery_events_total", 'outcome=~"dropped|failed",', "15m")
_LOST_STATE = _increased("noemata_workflow_state_lost_total", "", "15m")
_SKIPS = _increased("noemata_workflow_occurrences_skipped_total", "", "15m")

ALERTS = (
    Alert(
        "NoemataWorkflowRunFailed",
        "critical",
        "count by ($deployment, workflow) (\n"
        f"  max_over_time(noemata_workflow_last_run_failed{{$pods}}[5m]) > 0\n  or {_FAILED_RUNS}\n)",
        f"{_WORKFLOW} failed",
        "Its latest run failed, or one did in the last 5 minutes. It cannot raise or resolve alerts while it fails.",
    ),
    Alert(
        "NoemataWorkflowInvalid",
        "warning",
        "max by ($deployment, workflow) (noemata_workflow_invalid{$pods}) > 0",
        f"{_WORKFLOW} is invalid",
        "It is skipped until its definition is corrected.",
        pending="2m",
    ),
    Alert(
        "NoemataWorkflowNotRunning",
        "critical",
        "time() - max by ($deployment, workflow) (noemata_workflow_next_occurrence_timestamp_seconds{$pods}) > 600",
        f"{_WORKFLOW} has stopped running",
        "An occurrence has been due for more than 10 minutes, and has not been admitted. The scheduler is overloaded, "
        "or cannot use ClickHouse or Keeper.",
        pending="1m",
    ),
    Alert(
        "NoemataWorkflowOccurrencesSkipped",
        "warning",
        f"count by ($deployment, workflow) (\n  {_SKIPS}\n)",
        f"{_WORKFLOW} skipped occurrences",
        "It fell further behind than it may catch up, so some of its windows were never evaluated.",
    ),
    Alert(
        "NoemataWorkflowStateLost",
        "warning",
        f"count by ($deployment, workflow) (\n  {_LOST_STATE}\n)",
        f"{_WORKFLOW} lost its state",
        "Its stored state was missing or corrupt, so it started again from empty.",
    ),
    Alert(
        "NoemataScheduleLagHigh",
        "warning",
        "histogram_quantile(0.9, sum by ($deployment, le) (rate(noemata_schedule_lag_seconds_bucket{$pods}[5m]))) > 60",
        f"Workflows of {_WHERE} start late",
        "More than a tenth of the runs start over a minute after they are due.",
        pending="10m",
    ),
    Alert(
        "NoemataDeliveryDropped",
        "critical",
        f"count by ($deployment, destination) (\n  {_LOST_EVENTS}\n)",
        "Events for {{ $labels.destination }} were lost",
        "In the last 15 minutes a workflow's backlog overflowed, or the destination refused events, or they were "
        "retried for too long.",
    ),
    Alert(
        "NoemataDestinationDown",
        "critical",
        "min by ($deployment, destination) (noemata_delivery_up{$pods}) == 0",
        "Events are not reaching {{ $labels.destination }}",
        "Sending has failed for 5 minutes. Events wait in the outbox, which outlives a restart, and are being retried.",
        pending="5m",
    ),
    Alert(
        "NoemataDependencyDown",
        "critical",
        "min by ($deployment, dependency) (noemata_scheduler_dependency_up{$pods}) == 0",
        f"A scheduler of {_WHERE} cannot reach {{{{ $labels.dependency }}}}",
        "It admits no run meanwhile, so none fails, and it catches up afterwards. If no other replica can reach it "
        "either, no workflow is alerting.",
        pending="2m",
    ),
    Alert(
        "NoemataNoScheduler",
        "critical",
        f"({_DESIRED} > 0\n  unless on ($deployment) noemata_build_info{{$pods}})\n"
        "or (absent(noemata_build_info{$pods}) unless on () noemata_deployment_desired_schedulers{$resource})",
        f"No scheduler of {_WHERE} is up",
        "Prometheus can scrape none of its pods, so its workflows are probably not running.",
        pending="5m",
    ),
    Alert(
        "NoemataDeploymentNotReady",
        "warning",
        f"{_from_operator('noemata_deployment_ready')} == 0",
        f"NoemataDeployment {_WHERE} is not ready",
        "It has not been ready for 15 minutes. Its Ready condition says why.",
        pending="15m",
    ),
    Alert(
        "NoemataWorkspaceNotReady",
        "warning",
        f"{_from_operator('noemata_workspace_ready', ', workspace')} == 0",
        f"Workspace {{{{ $labels.workspace }}}} of {_WHERE} is not published",
        "It has not been ready for 15 minutes. Its Ready condition, or a PrometheusRule's Events, say why.",
        pending="15m",
    ),
)
_PASSES = "noemata_operator_reconciles_total"
OPERATOR_ALERTS = (
    Alert(
        "NoemataOperatorAbsent",
        "critical",
        "absent(noemata_operator_leader == 1)",
        "No Noemata operator is leading",
        "Schedulers keep running, but no change to a deployment or a workspace takes effect, and statuses are stale.",
        pending="10m",
    ),
    Alert(
        "NoemataOperatorFailing",
        "warning",
        f'sum by (namespace) (increase({_PASSES}{{outcome="failed"}}[2m])) > 0',
        "The Noemata operator's passes keep failing",
        "For 10 minutes it has failed to reconcile at least one deployment. Its log names it, under reconcile.failed.",
        pending="10m",
    ),
    Alert(
        "NoemataOperatorCannotWatch",
        "warning",
        "sum by (namespace, resource_namespace) (increase(noemata_operator_watch_failures_total[10m])) > 0",
        "The Noemata operator cannot watch {{ or $labels.resource_namespace `the workspaces` }}",
        "A namespace is gone, a permission was lost, or a workspace cannot be parsed. Its log says which.",
        pending="15m",
    ),
)


def rule_groups(key: Key | None = None, labels: Mapping[str, str] = {}, runbook: str = RUNBOOK) -> list[Json]:
    """For one deployment, or for all that a Prometheus scrapes and for the operator."""
    groups = [{"name": "noemata", "rules": _rules(ALERTS, key, labels, runbook)}]
    return groups if key else [*groups, operator_group()]


def operator_group() -> Json:
    return {"name": "noemata-operator", "rules": _rules(OPERATOR_ALERTS, None, {}, RUNBOOK)}


def _rules(alerts: Sequence[Alert], key: Key | None, labels: Mapping[str, str], runbook: str) -> list[Json]:
    scope = {"pods": "", "resource": "", "deployment": "namespace, noemata_deployment"}
    if key:
        named = f'namespace="{key.namespace}",noemata_deployment="{key.name}"'
        scope |= {"pods": named, "resource": f"resource_{named}"}
    return [
        {
            "alert": alert.name,
            "expr": Template(alert.expression).substitute(scope).replace(",}", "}").replace("{}", ""),
            **({"for": alert.pending} if alert.pending else {}),
            "labels": {"severity": alert.severity, **labels},
            "annotations": {
                "summary": alert.summary,
                "description": alert.description,
                "runbook": f"{RUNBOOK}#{alert.name.lower()}",
                "runbook_url": f"{runbook}#{alert.name.lower()}",
            },
        }
        for alert in alerts
    ]
