"""Three schedulers under random faults, with an auditor that sees every write to the coordinator."""

import json
import random
from collections import Counter, defaultdict

from noemata.evaluation.state import open_alerts
from noemata.state.payloads import Pointer
from noemata.state.refs import ref_of_key, state_folder
from tests.harness.cluster import REFUSED, START, Cluster, Fate
from tests.harness.levels import ref
from tests.harness.memory import MemoryCoordinator
from tests.harness.source import appears, threshold

EVERY = 3000
HOLD = 3000
THRESHOLDS = ["a", "b", "c"]
WORKFLOWS = {name: threshold("3s", {"for": "3s"}) for name in THRESHOLDS} | {"seeds": appears("3s", "40s", "5s")}
CHAOS_SECONDS = 70
# Long enough for the longest pause, a dead member's timeout, and a fast clock's lead to pass.
CALM_SECONDS = 45
MAX_SKEW = 15_000


class Auditor(MemoryCoordinator):
    """Keeps its own account of each workflow, and notes each promise that a write breaks."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        self.broken = []
        # For each admitted occurrence, how many whole runs had been committed before it.
        self.admitted = defaultdict(dict)
        self.committed = defaultdict(list)

    async def swap(self, key, expected, value):
        written = await super().swap(key, expected, value)
        if written and key.startswith("r:"):
            self._audit(ref_of_key(key), json.loads(expected.value) if expected else {}, json.loads(value))
        return written

    def _audit(self, workflow, before, after):
        cursor, previous = after.get("cursor", 0), before.get("cursor", 0)
        if after.get("token") not in (None, before.get("token")):
            if cursor <= previous:
                self.broken.append(f"{workflow}: {cursor} was admitted twice, or out of order")
            self.admitted[workflow][cursor] = len(self.committed[workflow])
        elif after.get("payload") != before.get("payload") or cursor != previous:
            if (self.cluster.caller.name, cursor) != (before.get("owner"), previous):
                self.broken.append(f"{workflow}: a stale runner published")
            self._audit_publication(workflow, after)

    def _audit_publication(self, workflow, record):
        state = self.cluster.store.blobs.get(Pointer(**record["payload"]).file(state_folder(workflow)))
        if state is None:
            self.broken.append(f"{workflow}: a pointer was written before its payload")
        elif "token" not in record:
            self.committed[workflow].append(record["cursor"])
            found = {alert.group["Name"]: alert.since for alert in open_alerts(state)}
            if workflow != ref("seeds") and found != self.firing(workflow):
                self.broken.append(f"{workflow}: committed state was lost")

    def firing(self, workflow):
        """What folding every committed occurrence gives, worked out here without the detector."""
        pending, firing = {}, {}
        for end in self.committed[workflow]:
            breaching = {name for name, level in self.cluster.levels(end - 1000).items() if level > 5}
            pending = {name: pending.get(name, end) for name in breaching}
            firing = {name: firing.get(name, end) for name in breaching if end - pending[name] >= HOLD}
        return firing


class Chaos(Cluster):
    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)
        self.coordinator = Auditor(self)
        self.calm = False
        self.faults = Counter()
        # Seeds differ in how rough they are, so that both rare coincidences and storms are tried.
        self.roughness = self.random.choice([0.3, 1, 1, 3])
        flips = [{name: self.random.choice([1, 9]) for name in "xy"} for _ in range(64)]
        self.levels = lambda time: flips[time // 8000 % 64] | {f"new{time // 10_000}": 1}
        self.query_seconds = lambda workflow: self.random.choice([0.01, 0.01, 0.2, 0.01 if self.calm else 1.5])

    def fate(self, process, service, method, arguments):
        if service in process.unreachable:
            return REFUSED
        lands = self.random.uniform(0.001, 0.01)
        answers = lands + self.random.uniform(0.001, 0.01)
        # Writes for a workflow are where promises can break, so they get most of the faults.
        matters = method == "write" or (method == "swap" and arguments[0].startswith("r:"))
        if self.calm or self.random.random() > self.roughness * (0.08 if matters else 0.004):
            return Fate(lands, answers)
        fault = self.random.choice(["lost request", "lost reply", "late write", "slow", "crash", "pause", "session"])
        self.faults[fault] += 1
        match fault:
            case "lost request":
                return Fate(None, answers, fails=True)
            case "lost reply":
                return Fate(lands, answers, fails=True)
            case "late write":
                return Fate(answers + self.random.uniform(0, 3), answers, fails=True)
            case "slow":
                return Fate(lands, answers + self.random.uniform(1, 14))
            case "crash":
                self.world.after(self.random.choice([0, lands, answers + 0.0005]), lambda: self._replace(process))
                return Fate(self.random.choice([None, lands]), answers, fails=True)
            case "pause":
                process.pause(self.random.uniform(1, 20))
                return Fate(lands, answers)
        # A reconnect that loses its session: the call in flight may have landed, and those after it fail for a while.
        process.unreachable.add(service)
        self.world.after(self.random.uniform(0.5, 15), lambda: process.unreachable.discard(service))
        return Fate(self.random.choice([None, lands]), answers, fails=True)

    def _replace(self, process):
        if process.alive and not process.stop.is_set():
            process.kill() if self.random.random() < 0.8 else process.stop.set()
            self.world.after(self.random.uniform(0, 8), self._start_skewed)

    def _start_skewed(self):
        self.start().skew = 0 if self.calm else self.random.choice([0, self.random.randint(-MAX_SKEW, MAX_SKEW)])

    def play(self):
        """Return the promises that were broken."""
        self.publish(WORKFLOWS)
        for _ in range(3):
            self._start_skewed()
        self.world.run_for(CHAOS_SECONDS)
        self.calm = True
        for process in self.processes:
            process.skew = 0
        self.world.run_for(CALM_SECONDS)
        # Between two occurrences, when no run is under way.
        self.world.run_for((EVERY - 200 - (self.now() - START) % EVERY) % EVERY / 1000)
        return [*self.coordinator.broken, *self._ran_twice(), *self._wrong_ids(), *self._not_recovered()]

    def _ran_twice(self):
        run_ids = defaultdict(set)
        for run in self.runs:
            run_ids[run.workflow, run.occurrence].add(run.run_id)
        return [f"{key} ran twice" for key, ids in run_ids.items() if len(ids) > 1]

    def _wrong_ids(self):
        ids, findings = defaultdict(set), defaultdict(set)
        for event in self.events:
            finding = (
                event.workflow,
                event.group["Name"],
                event.kind,
                self.coordinator.admitted[event.workflow].get(event.time),
            )
            ids[finding].add(event.id)
            findings[event.id].add(finding)
        self.faults["repeated finding"] = len(self.events) - len(findings)
        changed = [f"{finding} changed its id" for finding, each in ids.items() if len(each) > 1]
        return changed + [f"{each} share an id" for each in findings.values() if len(each) > 1]

    def _not_recovered(self):
        if len(self.living()) != 3:
            yield f"{len(self.living())} schedulers are left"
        for name in WORKFLOWS:
            if self.now() - max(self.coordinator.committed[ref(name)], default=0) > EVERY:
                yield f"{name} did not catch up"
            held = [each.held[ref(name)] for each in self.living() if ref(name) in each.held]
            expected = {} if name == "seeds" else self.coordinator.firing(ref(name))
            if [{alert.group["Name"]: alert.since for alert in alerts} for alerts in held] != [expected]:
                yield f"{name} does not have one owner that holds its open alerts"


def play(seed):
    chaos = Chaos(seed)
    try:
        return chaos.play(), chaos.faults
    finally:
        chaos.close()
