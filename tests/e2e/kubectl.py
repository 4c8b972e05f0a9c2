"""kubectl, on the test cluster and no other."""

import json
import os
import subprocess

from tests.harness.node import tool
from tests.harness.processes import PATIENCE

PATIENCE_WITH_PODS = int(os.environ.get("NOEMATA_TEST_PATIENCE", 2 * PATIENCE))


class Kubectl:
    def __init__(self, kubeconfig, namespace="default"):
        self.kubeconfig = kubeconfig
        self.namespace = namespace

    def within(self, namespace):
        return Kubectl(self.kubeconfig, namespace)

    def command(self, *words):
        scope = [f"--namespace={self.namespace}"] if self.namespace else []
        cache = f"--cache-dir={self.kubeconfig}.cache"
        return [tool("kubectl"), f"--kubeconfig={self.kubeconfig}", cache, *scope, *map(str, words)]

    def attempt(self, *words, input=None):
        command = self.command(*words)
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=2 * PATIENCE_WITH_PODS)

    def __call__(self, *words, input=None):
        done = self.attempt(*words, input=input)
        assert done.returncode == 0, f"kubectl {words}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def refusal(self, *words, input=None):
        done = self.attempt(*words, input=input)
        assert done.returncode != 0, f"kubectl {words} was accepted"
        return done.stderr

    def apply(self, *resources):
        self("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": resources}))

    def patch(self, kind, name, **parts):
        self("patch", kind, name, "--type=merge", "--patch", json.dumps(parts))
