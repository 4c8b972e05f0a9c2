"""The chart, through `helm` itself, from the last release's on."""

import pytest

from noemata.schema.record import SCHEMA_VERSION
from tests.e2e.at_rest import assert_only_the_lease_is_written
from tests.e2e.stack import OPERATOR_NAMESPACE
from tests.e2e.team import container_of, folder_of, login, uids, workspace_resource
from tests.e2e.tenants import FILES, Tenant
from tests.harness.images import CURRENT, RELEASED, RELEASED_COMMIT
from tests.harness.node import run, tool
from tests.harness.processes import REPOSITORY

CHART = "manifests/helm/noemata"


@pytest.fixture
def helm(stack):
    """In a cluster with no operator and no CRD. The kustomization's are back afterwards."""

    def command(*words):
        return run(tool("helm"), f"--kubeconfig={stack.kubectl.kubeconfig}", "-n", OPERATOR_NAMESPACE, *words)

    cluster = stack.kubectl.within(None)
    owned = [f"--filename={file}" for file in (REPOSITORY / "manifests/operator").iterdir() if file.stem != "namespace"]
    cluster("delete", *owned, f"--filename={REPOSITORY / 'crds'}", "--cascade=foreground")
    yield command
    command("uninstall", "noemata", "--ignore-not-found")
    stack.install_operator()


def test_install_upgrade_lose_a_namespace_and_uninstall(helm, unwatched_team, tmp_path):
    team, stack = unwatched_team, unwatched_team.stack
    a, b, label = Tenant(team, "a"), Tenant(team, "b"), {"team": team.namespace}
    operators = stack.kubectl.within(OPERATOR_NAMESPACE)
    run("git", "-C", REPOSITORY, "archive", f"--output={tmp_path}/release.tar", RELEASED_COMMIT, CHART, "crds")
    run("tar", "-C", tmp_path, "-xf", tmp_path / "release.tar")
    watched = f"watchNamespaces={{{team.namespace},{a.namespace},{b.namespace}}}"
    helm("install", "noemata", tmp_path / CHART, f"--set=image={RELEASED},replicas=1,{watched}", "--wait")
    team.breach("web-1")
    delivery = {"destinations": [stack.alertmanager.destination(resendInterval="2s"), {"type": "stdout"}]}
    team.deploy(
        workspace_resource("web", folder_of("web", labels=label)), image=RELEASED, workflows={"delivery": delivery}
    )
    [alert], pods = team.until(lambda: stack.alertmanager.alerts(**label), "the alert"), team.serving()

    helm("upgrade", "noemata", REPOSITORY / CHART, "--reuse-values", f"--set=image={CURRENT}", "--wait")
    team.until(
        lambda: "blockOwnerDeletion" in str(team.get("Service", "prod-scheduler")), "the new operator's first pass"
    )
    team.wait_for("Ready")
    team.wait_for_workspace("web")
    assert uids(team.serving()) == uids(pods)

    team.kubectl.apply(login("ch-a", a.user), login("ch-b", b.user))
    team.change(image=CURRENT, teams=[each.declared(namespaces=[each.namespace]) for each in (a, b)])
    for tenant in (a, b):
        tenant.breach("own")
        tenant.publish("checks", FILES)
    team.until(lambda: a.alerts() and b.alerts(), "both teams' alerts")
    assert [(each["labels"], each["startsAt"]) for each in stack.alertmanager.alerts(**label)] == [
        (alert["labels"], alert["startsAt"])
    ]

    # One namespace is deleted and the operator loses its permissions in another. Then it starts again.
    a.kubectl("delete", "namespace", a.namespace)
    b.kubectl("delete", "rolebinding", "noemata-operator")
    operators("delete", "pods", "--all")
    team.until(lambda: team.operator_log().count("watch.failed") >= 4, "both watches to be refused", interval=2)
    team.kubectl.apply(workspace_resource("db", folder_of("db")))
    team.wait_for_workspace("db")
    team.until(lambda: not a.alerts(), "the deleted namespace's alert to end")
    team.clickhouse.sql(f"RENAME TABLE {team.data}.readings TO {team.data}.gone")
    for name in ("web", "db"):
        team.wait_for_failing(name, 1)
    assert_only_the_lease_is_written(team, ["prod"])
    assert len(b.alerts()) == 1
    [operator] = stack.api.find("Pod", OPERATOR_NAMESPACE)
    assert container_of(operator)["restartCount"] == 0

    pods = team.serving()
    helm("uninstall", "noemata", "--wait")
    team.clickhouse.sql(f"RENAME TABLE {team.data}.gone TO {team.data}.readings")
    team.expect_alert("web-2")
    assert uids(team.serving()) == uids(pods)
    team.kubectl("delete", "noemata", "--all", "--timeout=1m")
    team.until(lambda: not team.pods(), "the pods to go")
    assert team.stored_record().schema_version == SCHEMA_VERSION
