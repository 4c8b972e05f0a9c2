"""python -m tests.e2e.stack [--kind] COMMAND...: start all that the end-to-end tests need, and run a command in it.

That is a node with the images loaded and the operator installed, ClickHouse, Keeper, Prometheus and Alertmanager.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

from tests.e2e.api import Client
from tests.e2e.discovery import discovering
from tests.e2e.kubectl import Kubectl
from tests.harness.alertmanager import Alertmanager
from tests.harness.clickhouse import SERVER_GRANTS, ClickHouse
from tests.harness.images import CURRENT, build_images
from tests.harness.node import NODE_ADDRESS, KindNode, Node
from tests.harness.processes import REPOSITORY, wait_until
from tests.harness.prometheus import Prometheus
from tests.harness.zookeeper import ZooKeeper

VARIABLE = "NOEMATA_TEST_STACK"
# An archive that `make images` has just built.
BUILT_IMAGES = "NOEMATA_TEST_IMAGES"
OPERATOR_NAMESPACE = "noemata-system"
USERS = {
    "rotated": SERVER_GRANTS,
    **{f"team_{name}": [f"SELECT ON team_{name}*.*", "CREATE TEMPORARY TABLE ON *.*"] for name in "ab"},
    # Exactly what docs/grants.md asks for.
    "migrator": [
        "CREATE DATABASE, CREATE TABLE, ALTER ON test_*.*",
        "TABLE ENGINE ON ReplacingMergeTree",
        "TABLE ENGINE ON KeeperMap",
    ],
}


class Stack:
    """A running stack, as another process sees it."""

    def __init__(self, description):
        found = json.loads(description)
        self.folder = Path(found["folder"])
        self.audit_log = Path(found["audit_log"])
        self.kubectl = Kubectl(found["kubeconfig"])
        self.api = Client(found["kubeconfig"])
        self.keeper = found["keeper"]
        self.clickhouse = ClickHouse(self.folder / "clickhouse", **found["clickhouse"])
        self.prometheus = Prometheus(self.folder / "prometheus", {}, **found["prometheus"])
        self.alertmanager = Alertmanager(self.folder / "alertmanager", **found["alertmanager"])

    def install_operator(self):
        overlay = self.folder / "overlay"
        overlay.mkdir(exist_ok=True)
        name, tag = CURRENT.split(":")
        kustomization = {
            "resources": [os.path.relpath(REPOSITORY / "manifests", overlay)],
            "images": [{"name": "noemata", "newName": name, "newTag": tag}],
        }
        (overlay / "kustomization.yaml").write_text(json.dumps(kustomization))
        self.kubectl.within(None)("apply", "-k", overlay)
        self.kubectl("wait", "--for=condition=Established", "-f", REPOSITORY / "crds")
        self.kubectl.within(OPERATOR_NAMESPACE)("rollout", "status", "deployment/noemata-operator", "--timeout=5m")
        wait_until(lambda: len(self.api.find("Pod", OPERATOR_NAMESPACE)) == 2, "earlier operator pods to be gone")


def _local_databases(stack, node):
    keeper = stack.enter_context(ZooKeeper(node.folder / "zookeeper", host=NODE_ADDRESS))
    return keeper, stack.enter_context(ClickHouse(node.folder / "clickhouse", keeper, USERS, host=NODE_ADDRESS))


def _example_databases(_, node):
    """ClickHouse and ClickHouse Keeper from the example manifests, with the tests' users. Untested, like kind."""
    kubectl = Kubectl(node.kubeconfig)
    template = ClickHouse(node.folder / "clickhouse", users=USERS)
    template.command()
    kubectl("apply", "-f", REPOSITORY / "manifests/example/clickhouse.yaml")
    users = {"users.xml": (template.folder / "users.xml").read_text()}
    kubectl.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "clickhouse-users"}, "stringData": users})
    addresses = {}
    for name in ("keeper", "clickhouse"):
        kubectl("rollout", "status", f"statefulset/{name}", "--timeout=7m")
        addresses[name] = kubectl("get", "service", name, "--output=jsonpath={.spec.clusterIP}")
    return SimpleNamespace(address=f"{addresses['keeper']}:9181"), SimpleNamespace(
        host=addresses["clickhouse"], port=8123
    )


@contextmanager
def started(kind=False):
    """Yield a description for `Stack`, with this thread in the node's network. A failure leaves the logs behind."""
    folder = Path(tempfile.mkdtemp(prefix="noemata-e2e-"))
    make_node, start_databases = (KindNode, _example_databases) if kind else (Node, _local_databases)
    try:
        with ExitStack() as stack, ThreadPoolExecutor() as pool:
            images = pool.submit(lambda: os.environ.get(BUILT_IMAGES) or build_images(folder / "images"))
            node = stack.enter_context(make_node(folder))
            stack.enter_context(node.network())
            keeper, clickhouse = start_databases(stack, node)
            scraping = stack.enter_context(discovering(Client(node.kubeconfig), folder))
            servers = {
                "clickhouse": clickhouse,
                "prometheus": stack.enter_context(Prometheus(folder / "prometheus", scraping)),
                "alertmanager": stack.enter_context(Alertmanager(folder / "alertmanager", host=NODE_ADDRESS)),
            }
            node.load(images.result())
            paths = {"folder": str(folder), "kubeconfig": str(node.kubeconfig), "audit_log": str(node.audit_log)}
            places = {name: {"host": server.host, "port": server.port} for name, server in servers.items()}
            description = json.dumps({**paths, **places, "keeper": keeper.address})
            Stack(description).install_operator()
            yield description
    except BaseException:
        for bulky in ("images", "containerd", "etcd"):
            shutil.rmtree(folder / bulky, ignore_errors=True)
        print(f"the servers' logs are in {folder}", file=sys.stderr)
        raise
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def attached():
    """The stack that this process was started in, or else a new one."""
    with nullcontext(os.environ[VARIABLE]) if VARIABLE in os.environ else started() as description:
        yield Stack(description)


def main(words):
    kind = words[:1] == ["--kind"]
    with started(kind) as description:
        if status := subprocess.run(words[kind:], env=os.environ | {VARIABLE: description}).returncode:
            sys.exit(status)


if __name__ == "__main__":
    main(sys.argv[1:])
