"""A one-node Kubernetes with real pods and Services: from plain processes, or in kind. Both need root."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.harness.processes import TOOLS, wait_until

# Where pods reach a server that listens in the node's network.
NODE_ADDRESS = "10.244.0.1"
CLONE_NEWNET = 0x40000000
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "users": ["system:serviceaccount:noemata-system:noemata-operator"]}],
}


def tool(name):
    """The harness's own copy of a Kubernetes tool, or else the machine's."""
    path = shutil.which(name, path=f"{TOOLS}/k8s/bin:{TOOLS}/gitops/bin:{os.environ['PATH']}")
    assert path, f"{name} is missing: run tests/harness/install"
    return path


def run(*words, **options):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{words} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def _join(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter the network namespace")


class BaseNode:
    pid = None

    def __init__(self, folder):
        self.folder = Path(folder)
        self.kubeconfig = self.folder / "kubeconfig"
        self.audit_log = self.folder / "audit/audit.log"
        self.audit_log.parent.mkdir(parents=True)
        self.audit_log.with_name("policy.yaml").write_text(json.dumps(AUDIT_POLICY))

    @contextmanager
    def network(self):
        """Move this thread, and whatever it starts, into the node's network."""
        with Path("/proc/thread-self/ns/net").open() as outside, Path(f"/proc/{self.pid}/ns/net").open() as inside:
            _join(inside)
            try:
                yield
            finally:
                _join(outside)


class Node(BaseNode):
    """Has its own network, mount and process namespaces, with no route out and no cluster DNS."""

    def __enter__(self):
        log = self.folder / "node.log"
        isolated = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                # The node dies with this process, however that ends.
                ["setpriv", "--pdeathsig", "KILL", *isolated, Path(__file__).with_name("node"), self.folder],
                env=os.environ | {"PATH": f"{TOOLS}/k8s/bin:{os.environ['PATH']}"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def ready():
            assert self._process.poll() is None, f"the node exited:\n{log.read_text()[-3000:]}"
            return (self.folder / "ready").exists()

        try:
            wait_until(ready, f"the node, whose logs are in {self.folder}", timeout=300)
        except BaseException:
            self.__exit__()
            raise
        self.pid = int(run("pgrep", "-P", self._process.pid))
        return self

    def load(self, archive):
        run("nsenter", "--target", self.pid, "--mount", "--pid", "ctr", "-n", "k8s.io", "images", "import", archive)

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


class KindNode(BaseNode):
    """Untested: the machines that run this project's CI have no Docker."""

    def __enter__(self):
        self._name = f"noemata-{uuid.uuid4().hex[:8]}"
        audit = {
            "extraArgs": {"audit-policy-file": "/audit/policy.yaml", "audit-log-path": "/audit/audit.log"},
            "extraVolumes": [{"name": "audit", "hostPath": "/audit", "mountPath": "/audit"}],
        }
        node = {
            "role": "control-plane",
            "extraMounts": [
                {"hostPath": str(self.audit_log.parent), "containerPath": "/audit"},
                {"hostPath": str(self.folder), "containerPath": str(self.folder)},
            ],
            "kubeadmConfigPatches": [json.dumps({"kind": "ClusterConfiguration", "apiServer": audit})],
        }
        config = json.dumps({"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": [node]})
        self._kind("create", "cluster", "--config=-", "--wait=5m", "--kubeconfig", self.kubeconfig, input=config)
        container = f"{self._name}-control-plane"
        self.pid = int(run("docker", "inspect", "--format={{.State.Pid}}", container))
        # kind puts this address on pods' links, which come and go.
        run("docker", "exec", container, "ip", "address", "add", f"{NODE_ADDRESS}/32", "dev", "lo")
        self.kubeconfig.write_text(re.sub(r"127\.0\.0\.1:\d+", "localhost:6443", self.kubeconfig.read_text()))
        return self

    def _kind(self, *words, **options):
        run(tool("kind"), *words, "--name", self._name, **options)

    def load(self, archive):
        self._kind("load", "image-archive", archive)

    def __exit__(self, *_):
        self._kind("delete", "cluster", "--kubeconfig", self.kubeconfig)
