import json

import yaml

from noemata import __version__
from tests.harness.node import run, tool
from tests.harness.processes import REPOSITORY
from tests.harness.statuses import argo_health

CHART = REPOSITORY / "manifests/helm/noemata"


def by_name(text):
    found = filter(None, yaml.safe_load_all(text))
    return {(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in found}


def kustomized(folder):
    return by_name(run(tool("kustomize"), "build", REPOSITORY / folder))


def templated(*options):
    return by_name(run(tool("helm"), "template", CHART, "-n", "noemata-system", "--kube-version=1.34.0", *options))


def test_the_chart_is_the_kustomization():
    chart = templated("--api-versions=monitoring.coreos.com/v1/PodMonitor")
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
    assert bindings == {("RoleBinding", namespace) for namespace in ("web", "db", "noemata-system")}
    pod = chart["Deployment", "noemata-system", "noemata-operator"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["args"][1:] == ["--namespace=web", "--namespace=db"]
    assert pod["nodeSelector"] == {"pool": "system"}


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
