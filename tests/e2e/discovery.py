"""Debian builds Prometheus without Kubernetes discovery, so this lists the pods for it, with the same meta labels."""

import json
import re
import threading
from contextlib import contextmanager

import yaml

from tests.harness.processes import REPOSITORY

MONITORING = REPOSITORY / "manifests/monitoring"


def _targets(pods):
    for pod in pods:
        metadata, status = pod["metadata"], pod["status"]
        labels = {"namespace": metadata["namespace"], "pod_name": metadata["name"], "pod_phase": status["phase"]}
        for name, value in metadata.get("annotations", {}).items():
            labels[f"pod_annotation_{re.sub('[^a-zA-Z0-9]', '_', name)}"] = value
        for port in pod["spec"]["containers"][0].get("ports", []) if "podIP" in status else []:
            labels["pod_container_port_name"] = port["name"]
            meta = {f"__meta_kubernetes_{name}": value for name, value in labels.items()}
            yield {"targets": [f"{status['podIP']}:{port['containerPort']}"], "labels": meta}


@contextmanager
def discovering(api, folder):
    """Yield the shipped Prometheus config, with its relabelling and rules, fed from a file."""
    config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    [job] = config["scrape_configs"]
    [selector] = job.pop("kubernetes_sd_configs")[0]["selectors"]
    job["file_sd_configs"] = [{"files": [str(folder / "targets.json")]}]
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    stopping = threading.Event()

    def refresh():
        while not stopping.wait(2):
            partial = folder / "targets.partial"
            partial.write_text(json.dumps(list(_targets(api.find("Pod", None, selector["label"])))))
            partial.replace(folder / "targets.json")

    thread = threading.Thread(target=refresh, daemon=True)
    thread.start()
    try:
        yield config
    finally:
        stopping.set()
        thread.join()
