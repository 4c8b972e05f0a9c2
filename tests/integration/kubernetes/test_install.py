import json
import shutil
import subprocess

import pytest
import yaml

from noemata import __version__
from tests.harness.node import run, tool
from tests.harness.processes import REPOSITORY
from tests.harness.statuses import argo_health, argo_tool_health

CHART = REPOSITORY / "manifests/helm/noemata"
MONITORING = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule")]


def by_name(text):
    found = filter(None, yaml.safe_load_all(text))
    return {(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in found}


def kustomized(folder):
    return by_name(run(tool("kustomize"), "build", REPOSITORY / folder))


def templated(*options, chart=CHART):
    return by_name(run(tool("helm"), "template", chart, "-n", "noemata-system", "--kube-version=1.34.0", *options))


def test_the_chart_is_the_kustomization():
    chart = templated(*MONITORING)
    for resource in chart.values():
        if resource["kind"] == "CustomResourceDefinition":
            assert resource["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    base = kustomized("manifests") | kustomized("manifests/monitoring")
    # Helm makes the namespace itself.
    del base["Namespace", None, "noemata-system"]
    assert chart == base


def test_the_chart_passes_lint_and_is_of_this_version():
    run(tool("helm"), "lint", "--strict", "--kube-version=1.34.0", CHART)
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_a_list_of_namespaces_gets_permissions_in_those_alone():
    chart = templated("--set=watchNamespaces={web,db},nodeSelector.pool=system")
    bindings = {key[:2] for key in chart if key[0].endswith("Binding")}
    assert bindings == {
        ("ClusterRoleBinding", None),
        *(("RoleBinding", name) for name in ("web", "db", "noemata-system")),
    }
    [role] = [each["roleRef"]["name"] for key, each in chart.items() if key[0] == "ClusterRoleBinding"]
    assert chart["ClusterRole", None, role]["rules"] == [
        {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["web", "db"], "verbs": ["get"]}
    ]
    pod = chart["Deployment", "noemata-system", "noemata-operator"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["args"][1:] == ["--namespace=web", "--namespace=db"]
    assert pod["nodeSelector"] == {"pool": "system"}


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("watchNamespace=a", "watchNamespace"),
        ("watchNamespaces=a", "watchNamespaces"),
        ("watchNamespaces={}", "watchNamespaces"),
        ("image.repository=x", "image"),
        ("podMonitor.enable=false", "enable"),
    ],
)
def test_the_chart_refuses_a_value_that_it_would_misread(setting, named):
    command = [tool("helm"), "template", CHART, "--kube-version=1.34.0", f"--set={setting}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "schema" in done.stderr, named in done.stderr) == (1, True, True)


def test_the_operators_alerts_link_to_the_runbook_where_it_is_served():
    chart = templated(*MONITORING, "--set=prometheusRule.runbookUrl=https://wiki.example/r")
    [group] = chart["PrometheusRule", "noemata-system", "noemata-operator"]["spec"]["groups"]
    assert group["rules"][0]["annotations"]["runbook_url"] == "https://wiki.example/r#noemataoperatorabsent"


def test_the_chart_and_the_kustomization_are_whole_in_an_artifact_of_flux(tmp_path):
    source, unpacked = tmp_path / "source", tmp_path / "unpacked"
    for folder in ("crds", "manifests"):
        shutil.copytree(REPOSITORY / folder, source / folder, symlinks=True)
    run(tool("flux"), "build", "artifact", f"--path={source}", f"--output={tmp_path}/artifact.tgz")
    run("tar", "-xf", tmp_path / "artifact.tgz", f"--one-top-level={unpacked}")
    chart = templated(chart=unpacked / "manifests/helm/noemata")
    assert (chart, sum(key[0] == "CustomResourceDefinition" for key in chart)) == (templated(), 2)
    assert kustomized(unpacked / "manifests") == kustomized("manifests")


@pytest.mark.parametrize(
    ("conditions", "health"),
    [
        ({"Ready": "True"}, "Healthy"),
        ({"Ready": "True", "Healthy": "True"}, "Healthy"),
        ({"Ready": "True", "Healthy": "False"}, "Degraded"),
        ({"Ready": "False", "Stalled": "True"}, "Degraded"),
        ({"Ready": "False", "Reconciling": "True"}, "Progressing"),
    ],
)
def test_argo_cds_own_tool_judges_a_workspace(conditions, health):
    saved = yaml.safe_load((REPOSITORY / "tests/fixtures/v1/resources/noemataworkspace.yaml").read_text())
    saved["status"]["conditions"] = [
        {"type": kind, "status": each, "message": kind} for kind, each in conditions.items()
    ]
    assert argo_tool_health(saved) == argo_health(saved)
    assert argo_health(saved)[0] == health


def test_the_argo_cd_component_adds_the_health_check_to_its_config(tmp_path):
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": {"url": "kept"}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    (tmp_path / "health").symlink_to(REPOSITORY / "manifests/argocd")
    (tmp_path / "kustomization.yaml").write_text(json.dumps({"resources": ["config.yaml"], "components": ["health"]}))
    data = kustomized(tmp_path)["ConfigMap", None, "argocd-cm"]["data"]
    script = (REPOSITORY / "manifests/argocd/health.lua").read_text()
    keys = [f"resource.customizations.health.noemata.io_Noemata{kind}" for kind in ("Deployment", "Workspace")]
    assert data == {"url": "kept"} | dict.fromkeys(keys, script)


def test_argo_cd_waits_for_a_generation_that_the_operator_has_not_seen():
    saved = yaml.safe_load((REPOSITORY / "tests/fixtures/v1/resources/noematadeployment.yaml").read_text())
    assert argo_health(saved)[0] == "Healthy"
    saved["metadata"]["generation"] += 1
    assert argo_health(saved)[0] == "Progressing"
    assert argo_health({"metadata": {"generation": 1}})[0] == "Progressing"
