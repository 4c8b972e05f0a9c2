"""Reports a key that is not remembered."""

from noemata.detectors.base import Reading
from noemata.detectors.fields import Binder
from noemata.detectors.sightings import Sighting, SightingDetector, SightingSpec
from noemata.sql.scan import GroupKey
from noemata.sql.view import View
from noemata.support.times import Millis


class AppearsSpec(SightingSpec):
    def build(self, view: View, binder: Binder) -> "Appears":
        return Appears(self, view, binder)


class Appears(SightingDetector):
    def judge(self, key: GroupKey, sighting: Sighting, end: Millis) -> Reading:
        if sighting.new:
            return Reading(key, "appeared", row=sighting)
        return Reading(key, "forgotten" if sighting.last < end - self.lookback else "ok", row=sighting)
