"""Starting the schema Jobs under a quota."""

import pytest

from noemata_operator.acting import Actor
from noemata_operator.children.naming import Key, Owner
from noemata_operator.cluster.api import ApiError
from noemata_operator.decisions.attempts import JobStep
from noemata_operator.decisions.rollout import Plan
from noemata_operator.observing import Observation
from tests.harness.model_cluster import ModelCluster


class FullQuota:
    def __init__(self):
        self.made = []

    async def get(self, *_):
        return None

    async def create(self, resource, **_):
        if resource["kind"] == "Pod":
            raise ApiError("exceeded quota: small", 403)
        self.made.append(resource["kind"])


@pytest.mark.parametrize(("mode", "made", "failures"), [("check", [], 1), ("upgrade", ["Job"], 0)])
async def test_a_quota_that_still_counts_the_checks_pod_does_not_fail_the_upgrade(mode, made, failures):
    cluster, api = ModelCluster(), FullQuota()
    seen = Observation(cluster.world(), None, None, None, None, None, "id")
    actor = Actor(api, Owner(Key("ns", "prod"), "uid"), seen, {})
    plan = await actor.run_schema_job(Plan(cluster.state, stopped=True, job=JobStep(start=mode)))
    assert (api.made, plan.state.schema.failures) == (made, failures)
