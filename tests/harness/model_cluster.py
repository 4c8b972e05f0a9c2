"""A model of Jobs, pods and the store, on virtual time, which drives the operator's decisions one step at a time."""

import json
from dataclasses import dataclass, replace
from itertools import count

from noemata.support.times import SECOND
from noemata_operator.decisions.conditions import schema_obstacle
from noemata_operator.decisions.rollout import State, decide
from noemata_operator.decisions.world import Access, JobSlot, JobView, Pods, World, access_key, schema_inputs
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.status import Obstacle, Releases, SchemaState

# Each image's schema version. `bad-upgrade` passes its check, and `crashing` exits in `serve`.
VERSIONS = {"v1": 1, "v1.1": 1, "crashing": 1, "v2": 2, "bad-upgrade": 2, "v3": 3, "missing": 3}
UNREACHABLE = Obstacle(reason="ClickHouseUnreachable", message="No answer.")


def spec_of(image="v1", retention=7, **fields):
    clickhouse = {"url": "http://clickhouse:8123", "serverSecretRef": {"name": "server"}}
    written = {"image": image, "clickhouse": clickhouse, "fileStore": {"runRetentionDays": retention}}
    return DeploymentSpec.model_validate(written | fields)


def record_for(spec):
    return {
        "schema_version": VERSIONS[spec.image],
        "areas": "sha256:0",
        "run_retention_days": spec.file_store.run_retention_days,
        "schedule_state_retention_days": 14,
    }


@dataclass
class Job:
    view: JobView
    spec: DeploymentSpec
    ended: bool = False


class ModelCluster:
    def __init__(self, spec=None):
        self.spec = spec or spec_of()
        self.state = State(SchemaState(), Releases())
        self.now = 1000 * SECOND
        self.record = None
        self.reachable = True
        self.secrets = "first"
        self.admin_version = "1"
        # The reason with which every schema Job fails, if any.
        self.job_fault = None
        self.last_exit = ""
        self.crashing = {"crashing"}
        self.objection = None
        self.overdue = ()
        # The images of pods on a lost node.
        self.lost = frozenset()
        self.publish_slot = JobSlot()
        self.job = None
        # The release that the Deployment asks a pod of, and the pods that there are.
        self.wanted = None
        self.pods = []
        self.history = []
        self.obstacle = None
        self._uids = map(str, count())

    @property
    def images(self):
        return [pod.spec.image for pod in self.pods]

    def world(self):
        releases = self.state.releases
        specs = [self.spec, *(each.spec for each in (releases.active, releases.next, releases.fallback) if each)]
        access = Access(self.secrets, record=self.record) if self.reachable else Access(self.secrets, UNREACHABLE)
        crashing = Obstacle(reason="SchedulerCrashing", message="It exits.") if self.crashing & {*self.images} else None
        pods = Pods(
            images=frozenset(each.spec.image for each in [*self.pods, self.wanted] if each) | self.lost,
            lost_images=self.lost,
            any_ready=self.wanted in self.pods and not crashing,
            trouble=crashing if self.wanted in self.pods else None,
            overdue=self.overdue,
            last_schema_exit=self.last_exit,
        )
        slot = JobSlot(self.job.view, busy=not self.job.ended) if self.job else JobSlot()
        accesses = {access_key(spec): access for spec in specs}
        return World(self.now, self.spec, accesses, self.admin_version, slot, self.publish_slot, pods, self.objection)

    def operate(self, writes=4):
        """One pass of an operator that dies after this many of its writes."""
        world = self.world()
        plan = decide(self.state, world)
        self.obstacle = schema_obstacle(plan, world)
        # Through its stored form, as a new process would read it.
        stored = State(
            *(type(part).model_validate(part.document()) for part in (plan.state.schema, plan.state.releases))
        )
        if writes > 0:
            self.state = stored
        if writes > 1:
            self._ask_for(None if plan.stopped or not self.spec.replicas else stored.releases.active)
        if writes > 2 and plan.job.delete:
            self.job = None
        if writes > 3 and plan.job.start:
            self._start(plan.job.start)

    def _ask_for(self, release):
        if release and not self.wanted and self.reachable:
            assert (self.record or {}).get("schema_version") == VERSIONS[release.spec.image], "the gate was open"
        self.wanted = release

    def _start(self, mode):
        assert self.job is None, "two schema Jobs"
        spec = self.state.releases.active.spec if mode == "restore" else self.spec
        self.job = Job(JobView(next(self._uids), mode, self.state.schema.attempt, schema_inputs(spec)), spec)
        self.history.append(f"{mode} {spec.image}")

    def start_pod(self):
        if self.wanted and self.wanted not in self.pods:
            self.pods.append(self.wanted)
            self.history.append(f"start {self.wanted.spec.image}")
            assert len(set(self.images)) == 1, f"two versions at once: {self.images}"

    def stop_pods(self):
        if self.wanted is None or self.wanted in self.pods:
            self.history += [f"stop {pod.spec.image}" for pod in self.pods if pod != self.wanted]
            self.pods = [pod for pod in self.pods if pod == self.wanted]

    def run_job(self):
        job = self.job
        if job is None or job.ended:
            return
        if job.spec.image == "missing":
            job.view = replace(job.view, obstacle=Obstacle(reason="ImagePullFailed", message="No.", stalled=True))
            return
        outcome, reason = self._outcome(job)
        report = {"outcome": outcome, "reason": reason, "message": reason, "record": record_for(job.spec)}
        job.view, job.ended = replace(job.view, exit_code=0, message=json.dumps(report)), True

    def _outcome(self, job):
        needed = record_for(job.spec)
        if not self.reachable or self.job_fault:
            return "failed", self.job_fault or "Unreachable"
        if self.record and self.record["schema_version"] > needed["schema_version"]:
            return "refused", "NewerRecord"
        if self.record == needed:
            return "matches", "RecordMatches"
        if job.view.mode == "check":
            return "needs_upgrade", "UpgradeNeeded"
        assert set(self.images) <= {job.spec.image}, f"{job.spec.image} upgrades under {self.images}"
        if job.spec.image == "bad-upgrade":
            return "failed", "Failed"
        self.record = needed
        return "upgraded", "Upgraded"

    def tick(self, seconds=1):
        self.start_pod()
        self.stop_pods()
        self.run_job()
        self.now += seconds * SECOND

    def run(self, seconds=20, step=1):
        """Return what happened meanwhile."""
        self.history = []
        for _ in range(seconds // step):
            self.operate()
            self.tick(step)
        return self.history

    def run_until(self, happening):
        self.history = []
        for _ in range(100):
            self.operate()
            if happening in self.history:
                return
            self.tick()
        raise AssertionError(f"{happening} never came: {self.history}")
