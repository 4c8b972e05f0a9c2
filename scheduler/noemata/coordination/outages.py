"""When ClickHouse was down. Replicas keep it in one value, so that it outlives a restart."""

import msgspec

from noemata.coordination.coordinator import Coordinator, decode_hint
from noemata.support.times import Millis

OUTAGES_KEY = "outages"
KEPT = 50

# The end of each by its start. One that goes on has none.
Outages = dict[Millis, Millis | None]


async def merge_outages(coordinator: Coordinator, known: Outages, ended: Millis | None) -> Outages:
    """Store what we know, and return it with what others knew. `ended` closes those that go on."""
    while True:
        entry = await coordinator.get(OUTAGES_KEY)
        stored = decode_hint(entry, Outages, {})
        starts = sorted(stored.keys() | known.keys())[-KEPT:]
        merged = {start: stored.get(start) or known.get(start) or ended for start in starts}
        if merged == stored or await coordinator.swap(OUTAGES_KEY, entry, msgspec.json.encode(merged)):
            return merged
