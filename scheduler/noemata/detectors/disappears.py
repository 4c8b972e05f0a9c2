"""Fires for a remembered key that has gone silent."""

from typing import Self

from pydantic import model_validator

from noemata.detectors.base import Reading, Verdict
from noemata.detectors.fields import Binder, Span
from noemata.detectors.sightings import Sighting, SightingDetector, SightingSpec
from noemata.sql.scan import GroupKey
from noemata.sql.view import View
from noemata.support.times import SECOND, Millis, format_duration


class DisappearsSpec(SightingSpec):
    after: Span
    """How long a key must be silent."""

    @model_validator(mode="after")
    def _fires_before_it_forgets(self) -> Self:
        if self.after >= self.lookback:
            raise ValueError(f'"after" must be shorter than "lookback", which is {format_duration(self.lookback)}')
        return self

    def build(self, view: View, binder: Binder) -> "Disappears":
        return Disappears(self, view, binder)


class Disappears(SightingDetector):
    def __init__(self, spec: DisappearsSpec, view: View, binder: Binder) -> None:
        super().__init__(spec, view, binder)
        self._after = spec.after

    def judge(self, key: GroupKey, sighting: Sighting, end: Millis) -> Reading:
        silence = end - sighting.last
        forgotten = silence > self.lookback and not self.downtime.overlaps(end - self.lookback, end)
        verdict: Verdict = "forgotten" if forgotten else "firing" if silence > self._after else "ok"
        return Reading(key, verdict, silence / SECOND, self._after / SECOND, sighting)
