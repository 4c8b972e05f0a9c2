"""Scenarios that disturb the operator, or need it to themselves."""

import json

from noemata.schema.record import SCHEMA_VERSION
from tests.e2e.at_rest import assert_only_the_lease_is_written
from tests.e2e.stack import OPERATOR_NAMESPACE
from tests.e2e.team import container_of, folder_of, variables, workspace_resource
from tests.e2e.upgrading import Pause, never_two_versions, schema_version, wait_for_running_upgrade
from tests.harness.images import CURRENT, NEXT, PATCH
from tests.harness.statuses import condition


def leader(stack):
    return stack.api.get("Lease", OPERATOR_NAMESPACE, "noemata-operator")["spec"]["holderIdentity"]


def test_an_upgrade_outlives_its_operator_at_each_step(team):
    stack = team.stack

    def replace_the_leader():
        old = leader(stack)
        stack.kubectl.within(OPERATOR_NAMESPACE)("delete", "pod", old, "--wait=false")
        team.until(lambda: leader(stack) not in (old, ""), "another replica to lead")

    def kill_the_leader():
        """Nothing in a container can signal its first process, but the kernel kills one that is past its CPU limit."""
        name = leader(stack)
        limit = "import resource; resource.prlimit(1, resource.RLIMIT_CPU, (1, 1))"
        stack.kubectl.within(OPERATOR_NAMESPACE).attempt("exec", name, "--", "python", "-c", limit)
        restarted = team.until(
            lambda: container_of(stack.api.get("Pod", OPERATOR_NAMESPACE, name))["lastState"], "the leader to die"
        )
        assert restarted["terminated"]["exitCode"] == 137

    team.deploy(workspace_resource("web", folder_of("web")))
    with Pause("schema check") as check, Pause("schema upgrade") as upgrade, never_two_versions(team) as images:
        team.change(image=NEXT, jobPods=check.settings)
        team.wait_for("CheckingSchema")
        replace_the_leader()

        team.change(jobPods=upgrade.settings)
        wait_for_running_upgrade(team)
        kill_the_leader()

        # With no operator at all, the Job ends, and is gone before anyone has read its report.
        stack.kubectl.within(OPERATOR_NAMESPACE)("scale", "deployment/noemata-operator", "--replicas=0")
        team.until(lambda: not stack.api.find("Pod", OPERATOR_NAMESPACE), "the operator to stop")
        upgrade.go_on()
        team.kubectl("wait", "--for=condition=Complete", "job/prod-schema", "--timeout=4m")
        team.kubectl("delete", "job/prod-schema")
        assert team.pods() == []
        stack.kubectl.within(OPERATOR_NAMESPACE)("scale", "deployment/noemata-operator", "--replicas=2")
        assert schema_version(team.wait_for("Ready")) == SCHEMA_VERSION + 1
    assert images == [CURRENT, NEXT]
    team.expect_alert("web-1")


def test_at_rest_with_50_deployments_it_writes_only_its_lease(team):
    team.deploy(workspace_resource("web", folder_of("web")), replicas=0)
    team.wait_for_workspace("web")
    names = [f"idle-{number}" for number in range(49)]
    # Their Jobs repeat the first one's report on this store, since 49 starts of Python would take most of the time.
    [job] = team.pods("schema")
    report = variables(REPORT=container_of(job)["state"]["terminated"]["message"])
    idle = {"image": PATCH, "jobPods": report, "keeper": None, "replicas": 0}
    team.kubectl.apply(*(team.deployment(name, namespace=name, **idle) for name in names))

    def ready():
        return all(condition(each, "Ready").get("status") == "True" for each in team.find("NoemataDeployment"))

    team.until(ready, "50 deployments", interval=2)
    assert_only_the_lease_is_written(team, ["prod", *names])


def test_a_workspace_that_python_cannot_parse_stops_nobody(unwatched_team):
    team = unwatched_team
    deep = json.dumps(workspace_resource("deep", {"x.frame.json": {"view": "HERE"}}))
    team.kubectl("create", "-f", "-", input=deep.replace('"HERE"', "[" * 1500 + "]" * 1500))
    before = [container_of(pod)["restartCount"] for pod in team.stack.api.find("Pod", OPERATOR_NAMESPACE)]
    try:
        team.deploy(workspace_resource("web", folder_of("web")), replicas=0)
        team.wait_for_workspace("web")
        assert "nested deeper" in team.kubectl("get", "nmw", "deep", "--output=wide")
        assert [container_of(pod)["restartCount"] for pod in team.stack.api.find("Pod", OPERATOR_NAMESPACE)] == before
    finally:
        team.kubectl("delete", "nmw", "deep")
        # Their logs hold kopf's traceback, which other scenarios look for.
        team.stack.kubectl.within(OPERATOR_NAMESPACE)("delete", "pods", "--all")
