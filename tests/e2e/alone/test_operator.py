"""Scenarios that disturb the operator, or need it to themselves."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from noemata.schema.record import SCHEMA_VERSION
from noemata_operator.reconciler import RESYNC_SECONDS
from tests.e2e.stack import OPERATOR_NAMESPACE
from tests.e2e.team import container_of, folder_of, uids, variables, workspace_resource
from tests.e2e.upgrading import Pause, never_two_versions, schema_version, wait_for_running_upgrade
from tests.harness.images import CURRENT, NEXT, PATCH
from tests.harness.node import run, tool
from tests.harness.processes import REPOSITORY
from tests.harness.statuses import condition


def leader(stack):
    return stack.api.get("Lease", OPERATOR_NAMESPACE, "noemata-operator")["spec"]["holderIdentity"]


def assert_only_the_lease_is_written(team, names):
    """For longer than the time between passes, and through a pass of each deployment, by the API server's audit log."""
    # A revision shows before its Job ends, and noting that end is the last write of a start.
    team.until(lambda: team.get("NoemataDeployment", "prod")["status"]["publishing"].get("job"), "the Job to end")
    start, end = datetime.now(UTC), datetime.now(UTC) + timedelta(seconds=RESYNC_SECONDS + 5)
    offset = team.stack.audit_log.read_bytes().rfind(b"\n") + 1

    def after_a_pass_of_each():
        with team.stack.audit_log.open("rb") as log:
            log.seek(offset)
            lines = [json.loads(line) for line in log if line.endswith(b"\n")]
        requests = [each for each in lines if datetime.fromisoformat(each["requestReceivedTimestamp"]) > start]
        # A pass reads the Service as one of its last steps.
        read = {each["objectRef"].get("name") for each in requests if "/services/" in each["requestURI"]}
        return datetime.now(UTC) > end and read >= {f"{name}-scheduler" for name in names} and requests

    requests = team.until(after_a_pass_of_each, "a pass of each deployment", interval=3)
    writes = [request for request in requests if request["verb"] not in ("get", "list", "watch")]
    assert {request["objectRef"]["resource"] for request in writes} == {"leases"}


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


@pytest.fixture
def reinstalled_after(stack):
    yield
    stack.install_operator()


def test_from_the_chart_it_watches_a_list_and_deleting_it_first_hangs_nothing(reinstalled_after, team):
    cluster = team.stack.kubectl.within(None)
    cluster("delete", "clusterrolebinding/noemata-operator")
    values = [f"--set=image={CURRENT},replicas=1,crds.install=false,watchNamespaces={{{team.namespace}}}"]
    chart = run(tool("helm"), "template", REPOSITORY / "manifests/helm/noemata", "-n", OPERATOR_NAMESPACE, *values)
    cluster("apply", "-f", "-", input=chart)
    cluster("rollout", "status", "-n", OPERATOR_NAMESPACE, "deployment/noemata-operator", "--timeout=4m")
    team.deploy(workspace_resource("web", folder_of("web")))
    team.wait_for_workspace("web")
    assert_only_the_lease_is_written(team, ["prod"])
    [operator] = team.stack.api.find("Pod", OPERATOR_NAMESPACE)
    assert container_of(operator)["restartCount"] == 0

    pods = team.serving()
    cluster("delete", "-f", "-", input=chart)
    team.expect_alert("web-1")
    assert uids(team.serving()) == uids(pods)
    team.kubectl("delete", "noemata", "--all", "--timeout=1m")
    team.until(lambda: not team.pods(), "the pods to go")
    assert team.stored_record().schema_version == SCHEMA_VERSION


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
