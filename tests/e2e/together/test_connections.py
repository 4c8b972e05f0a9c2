from tests.e2e.team import folder_of, login, secret, uids, workspace_resource
from tests.harness.images import CURRENT
from tests.harness.node import NODE_ADDRESS
from tests.harness.statuses import condition
from tests.harness.tls import Authority, TlsProxy


def test_each_mistake_of_a_first_install_is_named(team):
    team.kubectl("delete", "secret", "server", "admin")
    team.kubectl.apply(team.deployment(replicas=0))
    team.wait_for("SecretMissing", saying='"server" does not exist')
    team.kubectl.apply(secret("server", username="server"))
    team.wait_for("SecretMissing", saying='no key "password"')
    team.kubectl.apply(login("server", "server"))
    team.wait_for("SecretMissing", saying='"admin" not found')
    team.kubectl.apply(secret("admin", username="admin", password="wrong-s3cret"))
    team.wait_for("LoginRefused", saying="adminSecretRef")

    team.kubectl("create", "service", "clusterip", "prod-scheduler", "--tcp=80")
    theirs = team.get("Service", "prod-scheduler")
    team.kubectl.apply(login("admin", "admin"))
    team.wait_for("NameTaken", saying="Service prod-scheduler")
    assert team.get("Service", "prod-scheduler") == theirs
    team.kubectl("delete", "service", "prod-scheduler")
    team.change(clickhouse={"url": f"{team.stack.alertmanager.url}/-/healthy"})
    team.wait_for("ClickHouseUnreachable")
    team.change(clickhouse={"url": team.clickhouse.url})
    team.wait_for("Ready")


def test_tls_with_a_private_authority_and_an_outage_that_stops_nothing(team, tmp_path):
    authority = Authority(tmp_path / "ca")
    mutual = {"host": NODE_ADDRESS, "require_client_certificate": True}
    proxy = TlsProxy(tmp_path / "proxy", team.clickhouse, authority, **mutual)
    certificate, key = (file.read_text() for file in authority.issue("client"))
    alertmanager, label = team.stack.alertmanager, {"team": team.namespace}
    with TlsProxy(tmp_path / "alerts", alertmanager, authority, **mutual) as alerts:
        destination = {
            "type": "alertmanager",
            "urls": [alerts.url],
            "caSecretRef": {"name": "ca"},
            "certSecretRef": {"name": "client"},
            "bearerTokenSecretRef": {"name": "token", "key": "value"},
        }
        waits = ["bash", "-c", "trap exit TERM; sleep infinity & wait"]
        sidecar = {"name": "proxy", "image": CURRENT, "command": waits}
        team.kubectl("create", "configmap", "ca", f"--from-file=ca.crt={authority.ca_file}")
        team.kubectl.apply(
            secret("ca", **{"ca.crt": authority.ca_file.read_text()}),
            secret("client", **{"tls.crt": certificate, "tls.key": key}),
            secret("token", value="token-s3cret"),
            workspace_resource("web", folder_of("web", labels=label)),
            team.deployment(
                clickhouse={"url": proxy.url, "caConfigMapRef": {"name": "ca"}, "certSecretRef": {"name": "client"}},
                service={"type": "NodePort", "annotations": {"owner": "web"}},
                schedulerPods={"sidecars": [sidecar]},
                jobPods={"sidecars": [sidecar]},
                workflows={"delivery": {"destinations": [destination]}},
            ),
        )
        assert condition(team.wait_for("ClickHouseUnreachable", saying=proxy.url), "Reconciling")["status"] == "True"
        with proxy:
            team.wait_for("Ready")
            team.wait_for_workspace("web")
            pods = team.serving()

        team.wait_for("ClickHouseUnreachable", saying="go on as they were")
        # Its status is written after the deployment's.
        team.kubectl.apply(workspace_resource("new", folder_of("new")))
        team.wait_for_workspace("new", "WaitingForDeployment")
        team.breach("web-1")
        assert condition(team.get("NoemataWorkspace", "web"), "Ready")["status"] == "True"
        assert pods[0]["status"]["initContainerStatuses"][0]["started"]
        assert team.get("Service", "prod-scheduler")["spec"]["type"] == "NodePort"
        with proxy:
            team.wait_for("Ready")
            team.until(lambda: alertmanager.alerts(**label), "the alert")
            assert uids(team.serving()) == uids(pods)


def test_a_quota_that_refuses_a_pod_is_named(team):
    def quota(pods):
        team.kubectl.apply(
            {
                "apiVersion": "v1",
                "kind": "ResourceQuota",
                "metadata": {"name": "small"},
                "spec": {"hard": {"pods": pods}},
            }
        )

    quota(0)
    team.kubectl.apply(team.deployment())
    team.wait_for("ChildRefused", saying="exceeded quota: small")
    assert team.find("Job") == []
    quota(1)
    team.wait_for("Ready")
    team.change(replicas=2)
    stalled = team.wait_for("PodsRefused", saying="exceeded quota: small")
    assert condition(stalled, "Stalled")["status"] == "True"
