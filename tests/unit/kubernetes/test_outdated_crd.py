"""An operator that is newer than the CRD, whose API server drops the fields that it does not know."""

import pytest
import yaml

from noemata_operator.children.naming import Key
from noemata_operator.decisions.selection import Candidates
from noemata_operator.metrics import OperatorMetrics
from noemata_operator.observing import Observation
from noemata_operator.reconciler import RESYNC_SECONDS, Reconciler
from tests.harness.model_cluster import ModelCluster
from tests.harness.processes import REPOSITORY

KEY = Key("ns", "prod")


def pruned(value, schema):
    if isinstance(value, dict) and "properties" in schema:
        known = schema["properties"]
        return {key: pruned(item, known[key]) for key, item in value.items() if key in known}
    return value


class PruningApi:
    """Holds one deployment, and drops the fields of its status that the CRD lacks."""

    def __init__(self, crds, spec):
        [version] = yaml.safe_load((REPOSITORY / crds / "noematadeployments.noemata.io.yaml").read_text())["spec"][
            "versions"
        ]
        self.schema, self.made = version["schema"]["openAPIV3Schema"]["properties"]["status"], []
        metadata = {"namespace": KEY.namespace, "name": KEY.name, "uid": "uid", "generation": 1}
        self.resource = {"apiVersion": "", "kind": "NoemataDeployment", "metadata": metadata, "spec": spec.document()}

    async def get(self, kind, *_):
        return self.resource if kind == "NoemataDeployment" else None

    async def replace_status(self, resource):
        self.resource = resource | {"status": pruned(resource["status"], self.schema)}
        return self.resource

    async def create(self, resource, **_):
        self.made.append(resource["kind"])
        return resource


class ObservedModel:
    def __init__(self, cluster):
        self.cluster = cluster

    async def observe(self, *_):
        return Observation(self.cluster.world(), None, None, None, None, None, "id")

    async def candidates(self, *_):
        return Candidates([])

    async def monitoring_kinds(self):
        return frozenset()


@pytest.mark.parametrize(("crds", "first"), [("crds", 0), ("tests/fixtures/v1/crds", RESYNC_SECONDS)])
async def test_a_crd_that_drops_the_stores_id_neither_stops_nor_spins_the_operator(crds, first):
    cluster = ModelCluster()
    api = PruningApi(crds, cluster.spec)
    reconciler = Reconciler(api, OperatorMetrics(), [])
    reconciler._observer = ObservedModel(cluster)
    assert [await reconciler.reconcile(KEY) for _ in range(2)] == [first, RESYNC_SECONDS]
    assert "Job" in api.made
