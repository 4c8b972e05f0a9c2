"""One scenario's namespace and databases, and what a user does in them."""

import asyncio
import json
import re
import urllib.request
import uuid

import yaml

from noemata.clickhouse.server import ServerDatabase
from noemata.config.model import ClickHouseConfig, FileStoreConfig
from noemata.publishing.revisions import Revisions
from noemata.schema.record import read_record
from noemata.store.remote import RemoteStore
from tests.e2e.kubectl import PATIENCE_WITH_PODS
from tests.e2e.stack import OPERATOR_NAMESPACE
from tests.harness.clickhouse import password_of
from tests.harness.images import CURRENT
from tests.harness.metrics import Scrape
from tests.harness.processes import wait_until
from tests.harness.statuses import ARGO_HEALTH, argo_health, assert_conventions, condition

FRAME = {"view": {"tables": [{"from": {"table": "readings"}, "timestamp": "Timestamp"}]}}


def threshold(**changes):
    detector = {"value": "max(Value)", "above": 5, "group_by": "Host", "window": "1h"} | changes
    return {"schedule": {"every": "2s", "delay": "0s"}, "execute": {"@detector/threshold": detector}}


def folder_of(name, **changes):
    """A frame and one workflow, whose id is the folder's name."""
    return {f"{name}/index.frame.json": FRAME, f"{name}/index.workflows.json": {name: threshold(**changes)}}


def secret(name, **values):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}


def login(name, user):
    return secret(name, username=user, password=password_of(user))


def resource(kind, name, spec):
    return {"apiVersion": "noemata.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def workspace_resource(name, files, deployment="prod"):
    return resource("NoemataWorkspace", name, {"deploymentRef": {"name": deployment}, "files": files})


def variables(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def container_of(pod):
    return next(iter(pod["status"].get("containerStatuses", [])), {})


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


class Team:
    def __init__(self, stack, label):
        suffix = uuid.uuid4().hex[:6]
        self.stack, self.clickhouse = stack, stack.clickhouse
        self.namespace = f"{re.sub('[^a-z]+', '-', label)[:40].strip('-')}-{suffix}"
        self.data, self.store = f"test_data_{suffix}", f"test_store_{suffix}"
        self.kubectl = stack.kubectl.within(self.namespace)
        self.tenants = []

    def set_up(self):
        metadata = {"name": self.namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self.kubectl.apply(namespace, login("admin", "migrator"), login("server", "server"))
        self.clickhouse.sql(f"CREATE DATABASE {self.data}")
        columns = "Timestamp DateTime64(3), Host String, Value Float64"
        self.clickhouse.sql(f"CREATE TABLE {self.data}.readings ({columns}) ENGINE = MergeTree ORDER BY Timestamp")

    def tear_down(self):
        for tenant in self.tenants:
            tenant.tear_down()
        # A Job that resolved the alerts would only take time from other scenarios.
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "over"}}
        self.kubectl.attempt("apply", "-f", "-", input=json.dumps(quota | {"spec": {"hard": {"count/jobs.batch": 0}}}))
        for kind in ("NoemataWorkspace", "NoemataDeployment"):
            self.stack.api.delete_all(kind, self.namespace)

    def deployment(self, name="prod", **changes):
        spec = {
            "image": CURRENT,
            "clickhouse": {
                "url": self.clickhouse.url,
                "database": self.data,
                "adminSecretRef": {"name": "admin"},
                "serverSecretRef": {"name": "server"},
            },
            "keeper": {"hosts": [self.stack.keeper]},
            "fileStore": {"database": self.store},
            "workflows": {"enabled": True},
        }
        for field, value in changes.items():
            spec[field] = spec.get(field, {}) | value if isinstance(value, dict) else value
        return resource("NoemataDeployment", name, {field: value for field, value in spec.items() if value is not None})

    def deploy(self, *others, **changes):
        self.kubectl.apply(self.deployment(**changes), *others)
        return self.wait_for("Ready", changes.get("name", "prod"))

    def change(self, name="prod", **spec):
        self.kubectl.patch("noematadeployment", name, spec=spec)

    def get(self, kind, name):
        return self.stack.api.get(kind, self.namespace, name)

    def find(self, kind, selector=""):
        return self.stack.api.find(kind, self.namespace, selector)

    def until(self, found, what, interval=0.25):
        return wait_until(found, what, timeout=PATIENCE_WITH_PODS, interval=interval)

    def wait_for(self, reason, name="prod", kind="NoemataDeployment", saying=""):
        """The resource, once `Ready` has this reason for its latest generation."""

        def reached():
            found = self.get(kind, name)
            assert_conventions(found)
            ready = condition(found, "Ready")
            current = found["status"]["observedGeneration"] == found["metadata"]["generation"]
            return current and ready["reason"] == reason and saying in ready["message"] and found

        found = self.until(reached, f"{kind} {name} to say {reason} {saying}")
        if reason in ARGO_HEALTH and condition(found, "Healthy").get("status") != "False":
            assert argo_health(found) == (ARGO_HEALTH[reason], condition(found, "Ready")["message"])
        return found

    def wait_for_workspace(self, name, reason="Published", saying=""):
        return self.wait_for(reason, name, "NoemataWorkspace", saying)

    def wait_for_failing(self, name, count, saying=""):
        def reached():
            found = self.get("NoemataWorkspace", name)
            return (
                found["status"].get("failing") == count and saying in condition(found, "Healthy")["message"] and found
            )

        return self.until(reached, f"{name} to have {count} failing {saying}")

    def pods(self, component="scheduler"):
        return self.find("Pod", f"app.kubernetes.io/component={component}")

    def serving(self):
        pods = [pod for pod in self.pods() if "deletionTimestamp" not in pod["metadata"]]
        return [pod for pod in pods if container_of(pod).get("ready")]

    def wait_for_new_pods(self, old, count=1):
        def replaced():
            serving = self.serving()
            return len(serving) == count and not uids(self.pods()) & uids(old) and serving

        return self.until(replaced, "new pods to replace the old")

    def log(self, pod):
        return self.stack.api.log(self.namespace, pod["metadata"]["name"])

    def alerts_logged(self):
        lines = [line for pod in self.pods() for line in self.log(pod).splitlines() if line.startswith('{"id"')]
        return [json.loads(line) for line in lines]

    def successes(self, workflow):
        """Of a workflow in `index.workflows.json`, by the pods that serve now."""

        def scrape(pod):
            with urllib.request.urlopen(f"http://{pod['status']['podIP']}:8080/metrics") as reply:
                labels = {"workflow": f"@frames/index.workflows.json#{workflow}", "outcome": "succeeded"}
                return Scrape(reply.read()).value("noemata_workflow_runs_total", **labels) or 0

        return sum(map(scrape, self.serving()))

    def breach(self, host):
        self.clickhouse.sql(f"INSERT INTO {self.data}.readings VALUES (now64(3), '{host}', 9)")

    def expect_alert(self, host):
        """Proves that workflows run, from the store to stdout."""
        self.breach(host)
        return self.until(
            lambda: [event for event in self.alerts_logged() if event["group"] == {"Host": host}], f"an alert on {host}"
        )

    def connect(self, workspace):
        """Point a folder at this deployment's store, as a user's checkout would be."""
        return workspace.configure(
            fs="remote",
            clickhouse=self.clickhouse.config(self.data),
            file_store={"database": self.store},
            keeper={"hosts": [self.stack.keeper]},
        )

    def _from_store(self, read):
        async def reading():
            database = ServerDatabase.for_store(ClickHouseConfig(**self.clickhouse.config()))
            try:
                return await read(RemoteStore(database, FileStoreConfig(database=self.store), "default"))
            finally:
                await database.close()

        return asyncio.run(reading())

    def stored_record(self):
        return self._from_store(read_record)

    def revision_files(self, revision):
        async def read(store):
            return await Revisions(store).files(await Revisions(store).get(revision))

        return {path.removeprefix("@frames/"): json.loads(content) for path, content in self._from_store(read).items()}

    def volume(self):
        """Make a volume on the node, and return its StorageClass. The node has no provisioner."""
        folder = self.stack.folder / self.namespace
        folder.mkdir()
        node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        spec = {
            "storageClassName": self.namespace,
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [node]}},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": self.namespace}, "spec": spec}
        self.kubectl.apply(volume)
        return self.namespace

    def operator_log(self):
        api = self.stack.api
        pods = api.find("Pod", OPERATOR_NAMESPACE)
        return "".join(api.log(OPERATOR_NAMESPACE, pod["metadata"]["name"]) for pod in pods)

    def everything_visible(self):
        """All that someone without access to Secrets can read."""
        kinds = ("NoemataDeployment", "NoemataWorkspace", "Event", "ConfigMap", "Deployment", "Job", "Pod")
        logs = [self.log(pod) for pod in self.find("Pod")[:8]]
        return json.dumps([self.find(kind) for kind in kinds]) + "".join(logs) + self.operator_log()

    def describe(self):
        found = self.find("NoemataDeployment")[:3] + self.find("NoemataWorkspace")
        found += [workspace for tenant in self.tenants for workspace in tenant.find("NoemataWorkspace")]
        statuses = yaml.safe_dump({each["metadata"]["name"]: each.get("status") for each in found})
        logs = [f"--- {pod['metadata']['name']}\n{self.log(pod)[-2500:]}" for pod in self.find("Pod")[:6]]
        lines = [line for line in self.operator_log().splitlines() if self.namespace in line]
        return "\n".join([statuses, self.kubectl("get", "pods,jobs"), *logs, *lines[-30:]])
