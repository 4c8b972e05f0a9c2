"""Whose resources a deployment takes, what its pods get for them, and what their statuses say."""

import json
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noemata.config import Config
from noemata.publishing.formats import Notes, Verdict
from noemata.support.times import MINUTE
from noemata_operator.children import jobs, schedulers
from noemata_operator.children.config import config_document
from noemata_operator.children.naming import Key, Owner
from noemata_operator.children.newer_keys import newer_keys
from noemata_operator.cluster.nesting import shallow
from noemata_operator.decisions.health import health_of
from noemata_operator.decisions.publishing import workspace_obstacle
from noemata_operator.decisions.selection import Candidates, select, sources_of
from noemata_operator.decisions.world import Head, JobSlot, JobView
from noemata_operator.resources.fields import digest
from noemata_operator.resources.teams import LabelSelector
from noemata_operator.specs import read_spec
from tests.harness.model_cluster import spec_of
from tests.unit.kubernetes import test_sharing_a_store as shared

KEY = Key("alerts", "prod")
OWNER = Owner(KEY, "uid")
LABELS = {"pay": {"tier": "x"}, "web": {"tier": "x"}, "alerts": {"tier": "x"}, "other": {}}


def team(name, **fields):
    return {"name": name, "querySecretRef": {"name": f"ch-{name}"}, **fields}


TEAMS = [
    team("tiered", folder="teams/tiered", namespaceSelector={"matchLabels": {"tier": "x"}}),
    team("payments", namespaces=["pay"], labels={"team": "payments"}, limits={"minInterval": "30s"}),
]
SPEC = spec_of(teams=TEAMS)


def workspace(namespace):
    return {"kind": "NoemataWorkspace", "metadata": {"namespace": namespace, "name": "w"}, "spec": {"files": {}}}


def rule(namespace, name="r", **labels):
    metadata = {"namespace": namespace, "name": name, "labels": labels}
    return {"kind": "PrometheusRule", "metadata": metadata, "spec": {"groups": []}}


def fates(spec, resources, wanted=None):
    selected = select(KEY, spec, wanted or spec, Candidates(resources, LABELS))
    return [getattr(each.source, "reason", None) or (each.source.name, each.source.folder) for each in selected]


def test_a_namespace_goes_to_the_team_that_lists_it_then_to_a_selector_and_its_own_to_the_platform():
    assert fates(SPEC, [*map(workspace, LABELS)]) == [
        ("pay/w", "@frames/payments/"),
        ("web/w", "@frames/teams/tiered/"),
        ("w", ""),
        "NamespaceNotSelected",
    ]


def test_a_new_teams_files_wait_until_the_pods_know_its_user():
    assert fates(spec_of(), [workspace("pay")], wanted=SPEC) == ["WaitingForDeployment"]


def test_a_workspace_of_the_first_release_keeps_its_digest():
    [selected] = select(KEY, spec_of(), spec_of(), Candidates([workspace("alerts")]))
    assert selected.source.digest == digest({})


@pytest.mark.parametrize(
    ("operator", "values", "matched"),
    [("In", ["x"], ["x"]), ("NotIn", ["x"], ["y", None]), ("Exists", [], ["x", "y"]), ("DoesNotExist", [], [None])],
)
def test_a_selectors_expressions_mean_what_they_do_in_kubernetes(operator, values, matched):
    selector = LabelSelector(matchExpressions=[{"key": "k", "operator": operator, "values": values}])
    assert [value for value in ("x", "y", None) if selector.matches({"k": value} if value else {})] == matched


def test_prometheus_rules_are_taken_under_the_same_rules_but_never_noematas_own():
    ours = {"app.kubernetes.io/managed-by": "noemata-operator", "run": "yes"}
    rules = [
        rule("alerts", run="yes"),
        rule("pay", run="yes"),
        rule("other", run="yes"),
        rule("pay"),
        rule("alerts", **ours),
    ]
    wanted = {"selector": {"matchLabels": {"run": "yes"}}}
    assert fates(SPEC, rules) == []
    assert fates(spec_of(teams=TEAMS, prometheusRules=wanted), rules) == [("PrometheusRule/alerts/r", "")]
    everywhere = spec_of(teams=TEAMS, prometheusRules=wanted | {"namespaceSelector": {}})
    # An empty selector must outlive the status, which keeps the spec without its defaults.
    assert fates(type(everywhere).model_validate(everywhere.document()), rules)[1:] == [
        ("PrometheusRule/pay/r", "@frames/payments/"),
        "NamespaceNotSelected",
    ]


def test_a_namespace_that_cannot_be_read_keeps_its_workspaces():
    verdict = Verdict(digest="d", paths=[], accepted=True, folder="@frames/payments/")
    names = ("pay/w", "PrometheusRule/pay/r", "gone/w", "pay")
    notes = Notes(workspaces=dict.fromkeys(names, verdict), teams={verdict.folder: "payments"})
    sources = sources_of([], SPEC, {"pay"}, notes)
    assert [(each.name, each.is_unseen) for each in sources] == [("pay/w", True), ("PrometheusRule/pay/r", True)]
    assert sources_of([], spec_of(), {"pay"}, notes) == []
    for namespace, count in (("pay", 2), ("other", 0)):
        renamed = spec_of(teams=[team("billing", folder="payments", namespaces=[namespace])])
        assert len(sources_of([], renamed, {"pay"}, notes)) == count


def test_a_teams_secret_is_optional_and_reaches_only_the_pods_that_run_its_sql():
    [_, payments] = Config.model_validate(config_document(SPEC)).teams
    assert (str(payments.password.file), payments.limits.min_interval) == (
        "/etc/noemata/secrets/ch-payments/password",
        30_000,
    )
    workloads = [
        schedulers.scheduler_deployment(OWNER, SPEC, "", 1),
        jobs.publish_job(OWNER, SPEC, [], attempt=""),
        jobs.schema_job(OWNER, SPEC, "check", inputs="", attempt=""),
    ]
    volumes = [json.dumps(each["spec"]["template"]["spec"]["volumes"]) for each in workloads]
    assert [each.count('"optional": true') for each in volumes] == [4, 4, 0]


def test_a_teams_namespaces_change_without_a_restart():
    moved = spec_of(teams=[TEAMS[0], TEAMS[1] | {"namespaces": ["new"]}], enforcedNamespaceLabel="namespace")
    assert len({json.dumps(schedulers.scheduler_deployment(OWNER, spec, "", 1)) for spec in (SPEC, moved)}) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"teams": [team("a", namespaces=["x"]), team("b", namespaces=["x"])]}, "two teams list the namespace x"),
        ({"teams": [team("a"), team("b", folder="a/b")]}, 'spec.teams: the folders of "a" and "b" overlap'),
        ({"enforcedNamespaceLabel": "severity"}, "spec.enforcedNamespaceLabel"),
    ],
)
def test_teams_that_could_be_confused_are_an_invalid_spec(change, message):
    assert message in read_spec({"spec": spec_of().document() | change}).message


def test_a_refused_query_is_tried_again_ever_more_seldom_and_the_deployment_stays_ready():
    verdict = Verdict(digest="digest", paths=[], accepted=False, problems=["no table"], reason="QueryRefused")
    first = shared.publishing()
    head, attempts, waits = (
        Head("r1", "ns/me", Notes(inputs=first.inputs, workspaces={"web": verdict})),
        first.attempts,
        [],
    )
    for number in range(8):
        slot = JobSlot(JobView(f"uid-{number}", "publish", attempts.attempt, exit_code=0))
        ended = shared.publishing(head, attempts=attempts, publish_slot=slot, now=0)
        assert (ended.job.start, ended.pending, ended.attempts.failure) == (None, None, None)
        attempts = ended.attempts
        waits.append(attempts.retry_at)
        assert shared.publishing(head, attempts=attempts, publish_slot=slot, now=waits[-1]).job.start == "publish"
    assert (waits[0], waits[-1]) == (15_000, 10 * MINUTE)
    assert workspace_obstacle(shared.KEY, shared.WEB, head, None).stalled
    pending = replace(head, notes=Notes(workspaces={"web": msgspec.structs.replace(verdict, reason="CheckPending")}))
    assert not workspace_obstacle(shared.KEY, shared.WEB, pending, None).stalled


def test_the_same_faults_keep_their_words_so_that_a_status_at_rest_is_not_written():
    verdict = Verdict(digest="", paths=[], accepted=True, workflows=3, scheduled={"f": ["a", "b"]}, invalid=["f#c"])
    stale = "the source is stale: it has no row from %s"
    first = health_of(verdict, {"f#a": stale % "10:00", "f#removed": "x"}, "")
    said = first.claim[3]
    assert (first.failing, said.split("\n")[:2]) == (2, ["2 of 3 workflows cannot alert.", f"f#a: {stale % '10:00'}"])
    assert health_of(verdict, {"f#a": stale % "10:01"}, said) == first
    assert "error 60" in health_of(verdict, {"f#a": "ClickHouse error 60: no table"}, said).claim[3]


@pytest.mark.parametrize("field", [{"enforcedNamespaceLabel": "namespace"}, {"prometheusRules": {}}])
def test_an_image_that_knows_no_teams_refuses_what_goes_with_them(field):
    assert newer_keys(spec_of(**field)) == ["teams"]


JSON = st.recursive(
    st.text('[]{}"\\é\n') | st.none(), lambda inner: st.lists(inner) | st.dictionaries(st.text('[}"\\'), inner)
)


@given(JSON, st.sampled_from([50, 150, 9000]))
def test_a_value_that_is_nested_too_deep_is_cut_and_its_neighbours_stay_whole(value, depth):
    written = json.dumps(value)
    before, deep, after = json.loads(shallow(f"[{written}, {'[' * depth}{written}{']' * depth}, {written}]".encode()))
    assert before == after == value
    assert json.dumps(deep) == ("[" * 50 + written + "]" * 50 if depth == 50 else "[" * 99 + "null" + "]" * 99)
