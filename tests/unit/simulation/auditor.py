"""Sees every write to the coordinator, and notes each promise that one breaks."""

import json
import zlib
from collections import defaultdict

import msgspec

from noemata.alerts.events import Event
from noemata.evaluation.state import open_alerts
from noemata.state.payloads import PACKED, Pointer
from noemata.state.refs import ref_of_key, state_folder
from tests.harness.memory import MemoryCoordinator


class Auditor(MemoryCoordinator):
    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        self.broken = []
        # By workflow: who may commit. A trigger that commits nothing leaves a failed commit free to be tried again.
        self.admitted_by = defaultdict(set)
        # By workflow: each committed event in order, and the alerts that they leave open.
        self.events = defaultdict(list)
        self.firing = defaultdict(dict)

    async def swap(self, key, expected, value):
        written = await super().swap(key, expected, value)
        if written and key.startswith("r:"):
            workflow, before, after = ref_of_key(key), json.loads(expected.value) if expected else {}, json.loads(value)
            self.broken += (f"{workflow}: {fault}" for fault in self._audit(workflow, before, after))
        return written

    def _audit(self, workflow, before, after):
        cursor, previous = after.get("cursor", 0), before.get("cursor", 0)
        is_admission = after.get("token") not in (None, before.get("token"))
        if is_admission:
            self.admitted_by[workflow] = {after["owner"], *(self.admitted_by[workflow] if cursor == previous else ())}
        if cursor < previous or (cursor > previous and not is_admission):
            yield "a stale runner committed, and moved the cursor"
        if before.get("nonce") and after["nonce"] != before["nonce"]:
            # Emptying the state needs no lease.
            is_run = after.get("payload") or after.get("last_success") not in (
                before.get("last_success"),
                before.get("admission", [0, 0])[1],
            )
            if is_run:
                if self.cluster.caller.name not in self.admitted_by[workflow]:
                    yield "a stale runner committed"
                self.admitted_by[workflow] = {self.cluster.caller.name}
            yield from self._audit_commit(workflow, before.get("sequence", 0), after)

    def _audit_commit(self, workflow, sequence, record):
        try:
            state, outbox = (self._read(workflow, record.get(name)) for name in ("payload", "outbox"))
        except KeyError:
            yield "a pointer was written before its payload"
            return
        numbered = msgspec.json.decode(outbox or b"[]", type=list[tuple[int, Event]])
        firing = self.firing[workflow]
        for event in (event for number, event in numbered if number > sequence):
            self.events[workflow].append(event)
            name = event.group["Name"]
            breaches = self.cluster.levels(event.time // 1000 * 1000 - 1000 * (event.time % 1000 == 0)).get(name, 0) > 5
            if event.kind == "firing" and (name in firing or not breaches):
                yield f"{name} fired twice, or with no breach"
            if event.kind == "resolved" and (not firing.pop(name, None) or (breaches and event.reason != "removed")):
                yield f"{name} was resolved twice, or during its breach"
            if event.kind == "firing":
                firing[name] = event.id
        if {alert.group["Name"]: alert.id for alert in (open_alerts(state) if state else ())} != firing:
            yield "the committed state differs from what its events say"

    def _read(self, workflow, pointer):
        if pointer is None:
            return None
        return zlib.decompress(self.cluster.store.blobs[Pointer(**pointer).file(state_folder(workflow))][len(PACKED) :])
