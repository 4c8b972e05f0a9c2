"""Reports a remembered key whose latest value differs from the stored one."""

from noemata.detectors.base import Reading, Verdict
from noemata.detectors.fields import Binder, Expression
from noemata.detectors.sightings import Sighting, SightingDetector, SightingSpec
from noemata.sql.scan import GroupKey
from noemata.sql.view import View
from noemata.support.times import Millis


class ValueChangeSpec(SightingSpec):
    value: Expression
    """An expression over one row. Rows where it is NULL are ignored."""

    def build(self, view: View, binder: Binder) -> "ValueChange":
        return ValueChange(self, view, binder, binder.expression("value", self.value))


class ValueChange(SightingDetector):
    def judge(self, key: GroupKey, sighting: Sighting, end: Millis) -> Reading:
        if not sighting.new and not _same(sighting.value, sighting.reported):
            return Reading(key, "changed", sighting.value, row=sighting, previous=sighting.reported)
        verdict: Verdict = "forgotten" if sighting.last < end - self.lookback else "ok"
        return Reading(key, verdict, sighting.value, row=sighting)


def _same(value: object, reported: object) -> bool:
    """Stored state may hold a FixedString with its padding."""
    return value == reported or (isinstance(reported, str) and value == reported.rstrip("\0"))
