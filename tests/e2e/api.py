"""Asks the API server over one connection, since starting kubectl for each poll would starve the pods."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from pathlib import Path

import urllib3
import yaml

from noemata_operator.cluster.api import API_VERSIONS
from tests.harness.processes import PATIENCE


class Client:
    def __init__(self, kubeconfig):
        config = yaml.safe_load(Path(kubeconfig).read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        context = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        if "client-key-data" in user:
            pem = Path(f"{kubeconfig}.pem")
            if not pem.exists():
                pem.write_bytes(
                    b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
                )
            context.load_cert_chain(pem)
        headers = {"Authorization": f"Bearer {user['token']}"} if "token" in user else {}
        self.server = cluster["server"]
        self._pool = urllib3.PoolManager(ssl_context=context, headers=headers, timeout=PATIENCE, maxsize=4)

    def _url(self, kind, namespace):
        version = API_VERSIONS[kind]
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{self.server}/{'api' if version == 'v1' else 'apis'}/{version}{scope}/{kind.lower()}s"

    def get(self, kind, namespace, name):
        reply = self._pool.request("GET", f"{self._url(kind, namespace)}/{name}")
        assert reply.status in (200, 404), reply.data
        return reply.json() if reply.status == 200 else None

    def find(self, kind, namespace, selector=""):
        return self._pool.request("GET", self._url(kind, namespace), fields={"labelSelector": selector}).json()["items"]

    def delete_all(self, kind, namespace):
        reply = self._pool.request("DELETE", self._url(kind, namespace))
        assert reply.status == 200, reply.data

    def log(self, namespace, pod):
        reply = self._pool.request("GET", f"{self._url('Pod', namespace)}/{pod}/log")
        return reply.data.decode() if reply.status == 200 else ""

    @contextmanager
    def watching(self, kind, namespace):
        """A list that gains every change, as a type and an object, in the API server's order."""
        url = self._url(kind, namespace)
        reply = self._pool.request(
            "GET", url, fields={"watch": "1", "resourceVersion": "0"}, preload_content=False, timeout=None
        )
        changes, closing = [], threading.Event()

        def collect():
            try:
                changes.extend((change["type"], change["object"]) for change in map(json.loads, reply))
            except (urllib3.exceptions.HTTPError, ValueError):
                if not closing.is_set():
                    raise

        thread = threading.Thread(target=collect, daemon=True)
        thread.start()
        try:
            yield changes
            assert thread.is_alive(), "the watch ended early, and so missed changes"
        finally:
            closing.set()
            if thread.is_alive():
                reply.shutdown()
            thread.join()
