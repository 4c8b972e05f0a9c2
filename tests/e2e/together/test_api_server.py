"""What the API server itself accepts and refuses. Nothing here is ever run."""

import json
import re

import pytest
import yaml

from noemata_operator.resources.deployment import DeploymentSpec
from tests.e2e.team import resource, workspace_resource
from tests.harness.processes import REPOSITORY

SPEC = {
    "image": "localhost/noemata:missing",
    "suspend": True,
    "clickhouse": {"url": "http://clickhouse:8123", "serverSecretRef": {"name": "absent"}},
}
KEEPER = {"keeper": {"hosts": ["keeper:9181"]}}
DRY_RUN = ("create", "--dry-run=server", "--output=json", "-f", "-")


def sending_to(**destination):
    return {"workflows": {"delivery": {"destinations": [destination]}}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"workflows": {"enabled": True, "selection": "all"}}, "set selection to non_local"),
        ({"workflows": {"enabled": True, "selection": "local"}}, "set selection to non_local"),
        ({"replicas": 2}, "more than one replica needs Keeper"),
        ({"replica": 2}, 'unknown field "spec.replica"'),
        ({"workflows": {"timeout": "30"}}, "write a duration"),
        ({"workflows": {"timeout": "0s"}}, "write a duration"),
        ({"fileStore": {"runRetentionDays": 0}}, "spec.fileStore.runRetentionDays"),
        ({"fileStore": {"database": "a;b"}}, "spec.fileStore.database"),
        ({"keeper": {"hosts": ["keeper"]}}, "write a host and a port"),
        ({"keeper": {"tls": True}}, "give hosts, or set via to sql"),
        ({"clickhouse": SPEC["clickhouse"] | {"url": "clickhouse:8123"}}, "starts with http://"),
        ({"clickhouse": SPEC["clickhouse"] | {"url": "http://me:pass@clickhouse"}}, "keep credentials in a Secret"),
        (sending_to(type="alertmanager"), "needs urls"),
        (sending_to(type="webhook"), "either url or urlSecretRef"),
        (sending_to(type="stdout", table="logs"), "table belongs only to type clickhouse"),
        (sending_to(type="stdout", caSecretRef={"name": "ca"}), "caSecretRef belongs only to"),
        ({"schedulerPods": {"env": [{"name": "noemata_fs", "value": "local"}]}}, "set the spec's own field"),
    ],
)
def test_it_refuses(stack, change, message):
    written = json.dumps(resource("NoemataDeployment", "refused", SPEC | change))
    assert message in stack.kubectl.refusal(*DRY_RUN, input=written)


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("index.frame.json", "{}", "spec.files.index.frame.json"),
        ("@frames/index.frame.json", {}, "without @frames/"),
        ("index.frames.json", {}, "only *.frame"),
        ("../index.frame.json", {}, "a path is relative"),
        ("/index.frame.json", {}, "a path is relative"),
        ("web/index.local.frame.json", {}, "a local file is never published"),
    ],
)
def test_it_refuses_a_file(stack, path, content, message):
    written = json.dumps(workspace_resource("refused", {path: content}))
    assert message in stack.kubectl.refusal(*DRY_RUN, input=written)


def test_it_accepts_a_workspace_of_the_most_files(stack):
    files = {f"@pack/services/{{Name}}/café-{number}/checks.workflows.json": {} for number in range(4999)}
    stack.kubectl(*DRY_RUN, input=json.dumps(workspace_resource("many", files | {"access.json": {}})))


def test_its_defaults_are_the_models(stack):
    spec = SPEC | KEEPER | {"workflows": {"selection": "all"}}
    stored = json.loads(stack.kubectl(*DRY_RUN, input=json.dumps(resource("NoemataDeployment", "plain", spec))))
    assert stored["spec"]["fileStore"]["runRetentionDays"] == 7
    assert DeploymentSpec.model_validate(stored["spec"]) == DeploymentSpec.model_validate(spec)


def test_where_state_lives_cannot_change(team):
    team.kubectl.apply(resource("NoemataDeployment", "prod", SPEC | KEEPER))
    for change in (
        {"namespace": "other"},
        {"fileStore": {"database": "other"}},
        {"fileStore": {"cluster": "main"}},
        {"keeper": None},
        {"keeper": {"pathPrefix": "/other"}},
        {"storage": {"existingClaim": "other"}},
    ):
        refusal = team.kubectl.refusal("patch", "nmd/prod", "--type=merge", "--patch", json.dumps({"spec": change}))
        assert "cannot change, because workflow state would be left behind" in refusal
    team.change(keeper={"hosts": ["keeper-0:9181", "keeper-1:9181"]})
    team.change(keeper={"via": "sql", "hosts": None})
    team.change(keeper={"via": "direct", "hosts": ["keeper:9181"], "pathPrefix": "/other"})


def without_namespaces(file):
    return re.sub(r"(?m)^  namespace: alerts\n", "", file.read_text())


def test_it_accepts_the_examples(stack):
    files = sorted((REPOSITORY / "manifests/example").glob("*.yaml"))
    assert files
    for file in files:
        # An example may name a namespace that its reader makes.
        stack.kubectl.within(None)("create", "--dry-run=server", "-f", "-", input=without_namespaces(file))


def without_newer_fields(found, saved):
    """The API server fills in their defaults."""
    if not (isinstance(found, dict) and isinstance(saved, dict)):
        return found
    return {key: without_newer_fields(value, saved[key]) for key, value in found.items() if key in saved}


@pytest.mark.parametrize("file", sorted(REPOSITORY.glob("tests/fixtures/v*/resources/*.yaml")), ids=lambda f: f.stem)
def test_it_keeps_every_field_that_an_earlier_release_saved(team, file):
    saved = yaml.safe_load(file.read_text())
    name, kind = saved["metadata"]["name"], saved["kind"]
    fresh = saved | {"metadata": {"name": name}}
    spec = json.loads(team.kubectl(*DRY_RUN, input=json.dumps(fresh)))["spec"]
    assert without_newer_fields(spec, saved["spec"]) == saved["spec"]

    team.kubectl.apply(resource(kind, name, saved["spec"] | ({"suspend": True} if "image" in saved["spec"] else {})))
    patch = json.dumps([{"op": "add", "path": "/status", "value": saved["status"]}])
    options = ("--subresource=status", "--type=json", "--dry-run=server", "--output=json")
    status = json.loads(team.kubectl("patch", kind, name, *options, "--patch", patch))["status"]
    assert without_newer_fields(status, saved["status"]) == saved["status"]
