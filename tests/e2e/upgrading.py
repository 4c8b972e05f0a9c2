"""Watches an upgrade, and holds it still at a chosen step."""

import socket
from contextlib import contextmanager

from tests.e2e.team import container_of, variables
from tests.harness.node import NODE_ADDRESS
from tests.harness.processes import free_port


@contextmanager
def never_two_versions(team):
    """While a pod that schedules or writes may run, none of another version may. Yields the schedulers' images."""
    images = []
    with team.stack.api.watching("Pod", team.namespace) as changes:
        yield images
    live = {}
    for change, pod in changes:
        component = pod["metadata"]["labels"]["app.kubernetes.io/component"]
        container = pod["spec"]["containers"][0]
        ended = change == "DELETED" or pod["status"]["phase"] in ("Succeeded", "Failed")
        if component != "scheduler":
            ended = ended or "terminated" in container_of(pod).get("state", {})
        if ended or "check" in container["args"]:
            live.pop(pod["metadata"]["uid"], None)
            continue
        live[pod["metadata"]["uid"]] = container["image"]
        assert len(set(live.values())) == 1, f"two versions at once: {live}"
        if component == "scheduler" and images[-1:] != [container["image"]]:
            images.append(container["image"])


class Pause:
    """With `settings`, a pod of the PATCH or NEXT image waits before the command, until `go_on`."""

    def __init__(self, command):
        self._port = free_port()
        self._listener = None
        self.settings = variables(PAUSE_ON=command, PAUSE_UNTIL=f"{NODE_ADDRESS}/{self._port}")

    def go_on(self):
        self._listener = socket.create_server((NODE_ADDRESS, self._port))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._listener:
            self._listener.close()


def wait_for_running_upgrade(team):
    def running():
        pods = [pod for pod in team.pods("schema") if "upgrade" in pod["spec"]["containers"][0]["args"]]
        return [pod for pod in pods if "running" in container_of(pod).get("state", {})]

    return team.until(running, "the upgrade to start")


def schema_version(deployment):
    return deployment["status"]["releases"]["active"]["record"]["schema_version"]
