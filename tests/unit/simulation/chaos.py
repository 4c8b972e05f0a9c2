"""Three schedulers and two receivers under random faults, while people reset, trigger, edit and remove workflows."""

import random
from collections import Counter, defaultdict
from contextlib import suppress

from noemata.support.errors import NoemataError
from tests.harness.cluster import REFUSED, START, Cluster, Fate
from tests.harness.levels import ref
from tests.harness.source import appears, threshold
from tests.unit.simulation.auditor import Auditor

EVERY = 3000
WORKFLOWS = {name: threshold("3s", {"for": "3s"}) for name in "abc"} | {"seeds": appears("3s", "40s", "5s")}
CHAOS_SECONDS = 50
# Long enough for the longest pause, a dead member's timeout, and a fast clock's lead to pass.
CALM_SECONDS = 35
MAX_SKEW = 15_000
DESTINATIONS = [
    {"type": "webhook", "url": "http://webhook"},
    {"type": "alertmanager", "urls": ["http://peer"], "resend_interval": "5s"},
]
# An alert that no committed state vouches for ends within this.
BRIEFLY = 60_000 + MAX_SKEW


class Chaos(Cluster):
    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)
        self.coordinator = Auditor(self)
        self.calm = False
        self.faults = Counter()
        self.workflows = dict(WORKFLOWS)
        # Seeds differ in how rough they are, so that both rare coincidences and storms are tried.
        self.roughness = self.random.choice([0.3, 1, 1, 3])
        self.flips = [{name: self.random.choice([1, 9]) for name in "xy"} for _ in range(64)]
        self.levels = self._levels
        self.query_seconds = lambda workflow: self.random.choice([0.01, 0.01, 0.2, 0.01 if self.calm else 1.5])

    def _levels(self, time):
        """Some alerts come only once and the calm changes nothing, so no later event makes up for a lost one."""
        time = min(time, START + CHAOS_SECONDS * 1000)
        return self.flips[time // 8000 % 64] | {f"once{time // 11_000}": 9}

    def fate(self, process, service, method, arguments):
        if service in process.unreachable:
            return REFUSED
        lands = self.random.uniform(0.001, 0.01)
        answers = lands + self.random.uniform(0.001, 0.01)
        # Writes for a workflow are where promises can break, so they get most of the faults.
        matters = method == "write" or method == "request" or (method == "swap" and arguments[0].startswith("r:"))
        if self.calm or self.random.random() > self.roughness * (0.06 if matters else 0.004):
            return Fate(lands, answers)
        fault = self.random.choice(["lost request", "lost reply", "late write", "slow", "crash", "pause", "session"])
        self.faults[f"{service}: {fault}"] += 1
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
        self.start({"destinations": DESTINATIONS}).skew = (
            0 if self.calm else self.random.choice([0, self.random.randint(-MAX_SKEW, MAX_SKEW)])
        )

    def _meddle(self):
        name, action = self.random.choice("bc"), self.random.choice(["reset", "trigger", "version", "remove"])
        self.faults[action] += 1
        if action in ("version", "remove"):
            self.workflows[name] = WORKFLOWS[name] | {"version": self.faults.total()} if action == "version" else None
            self.publish({name: workflow for name, workflow in self.workflows.items() if workflow})
        elif ready := [each for each in self.living() if hasattr(each, "context")]:
            process = self.random.choice(ready)
            process.loop.create_task(_tried(getattr(process.operations, action), ref(name)))

    def play(self):
        """Return the promises that were broken."""
        self.publish(WORKFLOWS)
        for _ in range(3):
            self._start_skewed()
        for at in sorted(self.random.uniform(0, CHAOS_SECONDS) for _ in range(3)):
            self.world.run_for(max(0, at - self.world.now))
            self._meddle()
        self.world.run_for(max(0, CHAOS_SECONDS - self.world.now))
        self.calm = True
        for process in self.processes:
            process.skew = 0
        self.world.run_for(CALM_SECONDS)
        return [*self.coordinator.broken, *self._ran_twice(), *self._not_recovered(), *self._wrong_beliefs()]

    def _ran_twice(self):
        run_ids = defaultdict(set)
        for run in self.runs:
            if run.trigger == "schedule":
                run_ids[run.workflow, run.occurrence].add(run.run_id)
        return [f"{key} ran twice" for key, ids in run_ids.items() if len(ids) > 1]

    def _not_recovered(self):
        if len(self.living()) != 3:
            yield f"{len(self.living())} schedulers are left"
        breaching = {name for name, level in self.levels(self.now()).items() if level > 5}
        for name, workflow in self.workflows.items():
            succeeded = max((run.occurrence for run in self.runs_of(name, "succeeded")), default=0)
            if workflow and self.now() - succeeded > EVERY + 1000:
                yield f"{name} did not catch up"
            expected = breaching if workflow and name != "seeds" else set()
            if self.coordinator.firing[ref(name)].keys() != expected:
                yield f"{name} does not fire for what breaches"
            if sum(len(each.held[ref(name)]) for each in self.living()) != len(expected):
                yield f"{name} does not have one owner that resends its open alerts"
            if (record := self.record(name)).outbox and record.acknowledged.get("webhook") != record.sequence:
                yield f"{name} has events that were never acknowledged"

    def _wrong_beliefs(self):
        committed = [event for events in self.coordinator.events.values() for event in events]
        if len({event.id for event in committed}) < len(committed):
            yield "two events share an id"
        if _by_alert(self.events) != _by_alert(committed):
            yield "the webhook did not get exactly the committed events, each alert's in order"
        firing = {(workflow, name) for workflow, names in self.coordinator.firing.items() for name in names}
        if self.webhook.firing() != firing:
            yield "the webhook believes something else than the committed state"
        lasting = (dict(labels) for labels, ends in self.alertmanager.ends.items() if ends > self.now() + BRIEFLY)
        if {(labels["workflow"], labels["Name"]) for labels in lasting if labels["alertname"] != "seeds"} != firing:
            yield "Alertmanager believes something else than the committed state"


async def _tried(operation, workflow):
    with suppress(NoemataError):
        await operation(workflow)


def _by_alert(events):
    ids = defaultdict(list)
    for event in events:
        ids[event.workflow, event.group["Name"]].append(event.id)
    return ids


def play(seed):
    chaos = Chaos(seed)
    try:
        return chaos.play(), chaos.faults
    finally:
        chaos.close()
