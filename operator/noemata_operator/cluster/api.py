"""The API server, as JSON in and out."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Self

import urllib3
from kubernetes import client, config

from noemata.support.errors import NoemataError, UsageError
from noemata_operator.children.monitoring import MONITORING_API
from noemata_operator.children.naming import OPERATOR
from noemata_operator.cluster.nesting import shallow
from noemata_operator.resources.fields import GROUP, VERSION, Json

REQUEST_SECONDS = 20
CONNECTIONS = 32
API_VERSIONS = {
    **dict.fromkeys(("ConfigMap", "Event", "Namespace", "PersistentVolumeClaim", "Pod", "Secret", "Service"), "v1"),
    **dict.fromkeys(("NoemataDeployment", "NoemataWorkspace"), f"{GROUP}/{VERSION}"),
    **dict.fromkeys(("PodMonitor", "PrometheusRule"), MONITORING_API),
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
}
_AS_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"


class ApiError(NoemataError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Whether the server read the request and will not have it, as opposed to a race or an outage."""
        return self.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


def _path(kind: str, namespace: str, name: str | None = None) -> str:
    version = API_VERSIONS[kind]
    parts = ["/api" if version == "v1" else "/apis", version, namespace and f"namespaces/{namespace}"]
    return "/".join(filter(None, [*parts, f"{kind.lower()}s", name]))


def _path_of(resource: Json) -> str:
    return _path(resource["kind"], resource["metadata"]["namespace"], resource["metadata"]["name"])


class Api:
    def __init__(self, configuration: client.Configuration) -> None:
        configuration.connection_pool_maxsize = CONNECTIONS
        # The caller retries, from a fresh look at the world.
        configuration.retries = 0
        self._client = client.ApiClient(configuration)
        self._client.user_agent = OPERATOR

    @classmethod
    def connect(cls) -> Self:
        """With the pod's service account, or outside a cluster with the kubeconfig."""
        configuration = client.Configuration()
        try:
            try:
                config.load_incluster_config(configuration)
            except config.ConfigException:
                config.load_kube_config(client_configuration=configuration)
        except config.ConfigException as error:
            raise UsageError(f"found neither a pod's service account nor a kubeconfig: {error}") from None
        return cls(configuration)

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        return await self._unless_missing("GET", _path(kind, namespace, name))

    async def version_of(self, kind: str, namespace: str, name: str) -> str:
        """Changes when the object does. A table row holds none of its content, not even in an annotation."""
        table = await self._unless_missing("GET", _path(kind, namespace, name), {"includeObject": "None"}, _AS_TABLE)
        return table["metadata"]["resourceVersion"] if table else ""

    async def find(self, kind: str, namespace: str, **selectors: str) -> list[Json]:
        """An empty namespace means all."""
        found = await self._request("GET", _path(kind, namespace), selectors)
        return [{"apiVersion": API_VERSIONS[kind], "kind": kind, **item} for item in found["items"]]

    async def kinds_in(self, api_version: str) -> frozenset[str]:
        found = await self._unless_missing("GET", f"/apis/{api_version}")
        return frozenset(resource["kind"] for resource in (found or {}).get("resources", []))

    async def create(self, resource: Json, *, dry_run: bool = False) -> Json:
        path = _path(resource["kind"], resource["metadata"]["namespace"])
        return await self._request("POST", path, _write_options(dry_run), body=resource)

    async def replace(self, resource: Json, *, dry_run: bool = False) -> Json:
        return await self._request("PUT", _path_of(resource), _write_options(dry_run), body=resource)

    async def replace_status(self, resource: Json) -> Json:
        return await self._request("PUT", f"{_path_of(resource)}/status", body=resource)

    async def delete(self, resource: Json) -> None:
        """Only this very object, not a later one of the same name. Its pods follow."""
        options = {"propagationPolicy": "Background", "preconditions": {"uid": resource["metadata"]["uid"]}}
        await self._unless_missing("DELETE", _path_of(resource), body=options)

    async def _unless_missing(
        self, method: str, path: str, query: Mapping[str, str] = {}, accept: str = "", body: Json | None = None
    ) -> Json | None:
        try:
            return await self._request(method, path, query, accept, body)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _request(
        self, method: str, path: str, query: Mapping[str, str] = {}, accept: str = "", body: Json | None = None
    ) -> Json:
        def send() -> Json:
            headers = {"Accept": accept or "application/json", "Content-Type": "application/json"}
            _, url, headers, _, _ = self._client.param_serialize(
                method, path, query_params=list(query.items()), header_params=headers, auth_settings=["BearerToken"]
            )
            try:
                reply = self._client.call_api(method, url, headers, body, _request_timeout=REQUEST_SECONDS)
                content = reply.read()
            except (urllib3.exceptions.HTTPError, client.ApiException) as error:
                raise ApiError(f"cannot reach the API server: {error}") from None
            if reply.status >= HTTPStatus.BAD_REQUEST:
                message = f"{method} {path} gave {reply.status}"
                with suppress(ValueError, KeyError):
                    message = json.loads(content)["message"]
                raise ApiError(message, reply.status)
            document: Json = json.loads(shallow(content))
            return document

        return await asyncio.to_thread(send)


def _write_options(dry_run: bool) -> dict[str, str]:
    """Strict, so that a misspelt key in a volume or an affinity is reported and not dropped."""
    return {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
