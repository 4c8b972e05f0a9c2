"""Makes a deployment's children be what the builders say, and writes nothing when they already are."""

from collections.abc import Mapping
from http import HTTPStatus

from kubernetes.utils import parse_quantity

from noemata_operator.children.naming import GIVEN_KEYS, Owner
from noemata_operator.cluster.api import Api, ApiError
from noemata_operator.resources.fields import Json, digest

# Set by `kubectl rollout restart`, which is a request and not drift.
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


class NameTakenError(ApiError):
    def __init__(self, kind: str, name: str) -> None:
        message = f"{kind} {name} exists and is not Noemata's; delete it, or name the NoemataDeployment differently"
        super().__init__(message, HTTPStatus.UNPROCESSABLE_ENTITY)


class Children:
    """`fingerprints` pairs what was last sent with what the API server stored for it.

    Comparing a live object with what was sent would see defaults, rounded quantities and webhooks' changes as drift,
    and would miss added fields. Comparing it with what was stored sees exactly what someone else has done since.
    """

    def __init__(self, api: Api, owner: Owner, fingerprints: Mapping[str, str]) -> None:
        self._api = api
        self._owner = owner
        self.fingerprints = dict(fingerprints)

    async def ensure(self, wanted: Json) -> Json:
        kind, live = wanted["kind"], await self._live(wanted)
        if live and ("deletionTimestamp" in live["metadata"] or self.fingerprints.get(kind) == _pair(wanted, live)):
            return live
        stored = await self._write(wanted, live)
        self.fingerprints[kind] = _pair(wanted, stored)
        return stored

    async def overwrite(self, wanted: Json, *, dry_run: bool = False) -> None:
        await self._write(wanted, await self._live(wanted), dry_run=dry_run)

    async def remove(self, kind: str, name: str) -> bool:
        """Whether there was one."""
        live = await self._api.get(kind, self._owner.key.namespace, name)
        if live and self._owner.owns(live):
            await self._api.delete(live)
        self.fingerprints.pop(kind, None)
        return live is not None

    async def start_job(self, wanted: Json, *, try_pod: bool = True) -> None:
        if try_pod:
            await self.try_pod(wanted["spec"]["template"])
        live = await self._live(wanted)
        # A Job of ours that has lost its labels is never listed, and would keep the name for ever.
        if live and not wanted["metadata"]["labels"].items() <= live["metadata"].get("labels", {}).items():
            await self._api.delete(live)
        await self._api.create(wanted)

    async def try_pod(self, template: Json) -> None:
        """A quota, Pod Security, a LimitRange and an absent ServiceAccount refuse only the pod, and not its Job."""
        key = self._owner.key
        metadata = template["metadata"] | {"namespace": key.namespace, "name": key.child("trial")}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        try:
            await self._api.create(pod, dry_run=True)
        except ApiError as error:
            # A new namespace gets it in a moment.
            if 'serviceaccount "default" not found' not in str(error):
                raise

    async def ensure_claim(self, wanted: Json) -> None:
        """A claim is mostly immutable, and holds data: it is only ever made, or grown."""
        live = await self._live(wanted)
        if live is None:
            await self._api.create(wanted)
            return
        size, requests = wanted["spec"]["resources"]["requests"]["storage"], live["spec"]["resources"]["requests"]
        if live["status"].get("phase") == "Bound" and parse_quantity(size) > parse_quantity(requests["storage"]):
            requests["storage"] = size
            await self._api.replace(live)

    async def _live(self, wanted: Json) -> Json | None:
        name = wanted["metadata"]["name"]
        live = await self._api.get(wanted["kind"], self._owner.key.namespace, name)
        if live and not self._owner.owns(live):
            raise NameTakenError(wanted["kind"], name)
        return live

    async def _write(self, wanted: Json, live: Json | None, *, dry_run: bool = False) -> Json:
        if live is None:
            return await self._api.create(wanted, dry_run=dry_run)
        return await self._api.replace(over(wanted, live), dry_run=dry_run)


def over(wanted: Json, live: Json) -> Json:
    """The wanted object, with the labels and annotations that others have put on the live one."""
    ours = {GIVEN_KEYS, *live["metadata"].get("annotations", {}).get(GIVEN_KEYS, "").split(",")}
    theirs = {
        part: {name: value for name, value in live["metadata"].get(part, {}).items() if name not in ours}
        for part in ("labels", "annotations")
    }
    metadata = wanted["metadata"] | {
        "resourceVersion": live["metadata"]["resourceVersion"],
        "finalizers": live["metadata"].get("finalizers", []),
        **{part: marks | wanted["metadata"][part] for part, marks in theirs.items()},
    }
    merged = wanted | {"metadata": metadata}
    if (
        restarted := live.get("spec", {})
        .get("template", {})
        .get("metadata", {})
        .get("annotations", {})
        .get(RESTARTED_AT)
    ):
        template = wanted["spec"]["template"]
        annotations = template["metadata"]["annotations"] | {RESTARTED_AT: restarted}
        merged["spec"] = wanted["spec"] | {
            "template": template | {"metadata": template["metadata"] | {"annotations": annotations}}
        }
    return merged


def _pair(wanted: Json, live: Json) -> str:
    marks = [
        {name: live["metadata"].get(part, {}).get(name) for name in wanted["metadata"][part]}
        for part in ("labels", "annotations")
    ]
    return f"{digest(wanted)}/{digest(live['spec'], marks, live['metadata'].get('ownerReferences'))}"
