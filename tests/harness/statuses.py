"""What must hold of every status that the operator writes, and what Argo CD makes of one."""

import json
import re
import tempfile
from pathlib import Path

from tests.harness.node import run, tool
from tests.harness.processes import REPOSITORY

ARGO_HEALTH = {
    **dict.fromkeys(("Ready", "Published"), "Healthy"),
    **dict.fromkeys(("UpgradingSchema", "ClickHouseUnreachable", "DeploymentNotFound"), "Progressing"),
    **dict.fromkeys(("MissingGrant", "ImagePullFailed", "NewerRecord", "InvalidFiles", "PathClash"), "Degraded"),
    **dict.fromkeys(("QueryRefused", "FileDeleted", "NamespaceNotSelected", "ChildRefused"), "Degraded"),
    "Suspended": "Suspended",
}


def condition(resource, kind):
    return next((each for each in resource["status"].get("conditions", []) if each["type"] == kind), {})


def assert_conventions(resource):
    status = resource["status"]
    if status["observedGeneration"] == -1:
        assert "conditions" not in status
        return
    three = [condition(resource, kind) for kind in ("Ready", "Reconciling", "Stalled")]
    assert all(each["reason"] and each["observedGeneration"] == status["observedGeneration"] for each in three), status
    assert three[0]["message"], status
    true = [each["type"] for each in three if each["status"] == "True"]
    assert len(true) == 1 or (not true and status.get("phase") == "Suspended"), status
    if true == ["Ready"] and status.get("phase") not in (None, "Suspended"):
        assert (status["phase"], condition(resource, "SchemaReady")["status"]) == ("Ready", "True"), status


def _lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[{_lua(key)}]={_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(_lua, value)) + "}"
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
    return "nil" if value is None else str(value).lower()


def argo_health(resource):
    """As in Argo CD, the script has the resource as `obj`, and none of Lua's libraries."""
    script = (REPOSITORY / "manifests/argocd/health.lua").read_text()
    program = f"""local check = assert(loadstring({_lua(script)}))
        local health = setfenv(check, {{obj = {_lua(resource)}, ipairs = ipairs}})()
        io.write(health.status, "\\n", health.message)"""
    return tuple(run("lua5.1", "-", input=program).split("\n", 1))


def argo_tool_health(resource):
    """The same, from `argocd` itself, which takes much longer to start."""
    script = (REPOSITORY / "manifests/argocd/health.lua").read_text()
    metadata = {"name": "argocd-cm", "labels": {"app.kubernetes.io/part-of": "argocd"}}
    data = {f"resource.customizations.health.noemata.io_{resource['kind']}": script}
    with tempfile.TemporaryDirectory() as folder:
        config, file = Path(folder, "config.json"), Path(folder, "resource.json")
        config.write_text(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        file.write_text(json.dumps(resource))
        said = run(
            tool("argocd"), "admin", "settings", "resource-overrides", "health", file, "--argocd-cm-path", config
        )
    return re.fullmatch(r"STATUS: (\w+)\nMESSAGE: (.*)\n", said, re.DOTALL).groups()
