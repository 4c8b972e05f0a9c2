"""Says in words why each group of an occurrence got its verdict."""

from collections.abc import Iterator

from noemata.detectors.base import Reading
from noemata.detectors.threshold import COMPARISONS, ThresholdSpec
from noemata.evaluation.backtest import Observation, Occurrence
from noemata.support.times import format_duration

_URGENCY = ("firing", "appeared", "changed", "pending", "no_data", "forgotten", "ok")


def explained(occurrence: Occurrence) -> list[tuple[Observation, str | None]]:
    """The most urgent first. Only a threshold has rules that its value and bound do not show."""
    pairs = zip(occurrence.observations, _reasons(occurrence), strict=True)
    return sorted(pairs, key=lambda pair: (_URGENCY.index(pair[0].verdict), pair[0].step, pair[0].alert_key))


def _reasons(occurrence: Occurrence) -> Iterator[str | None]:
    for step, readings in occurrence.trace.readings:
        for reading in readings:
            yield _threshold_reason(step.spec, reading) if isinstance(step.spec, ThresholdSpec) else None


def _threshold_reason(spec: ThresholdSpec, reading: Reading) -> str:
    [(comparison, bound)] = spec.bounds
    passes, rule = COMPARISONS[comparison], f"{comparison.replace('_', ' ')} {bound:g}"
    kept = f'"keep_firing_for" holds it for {format_duration(spec.keep_firing_for)}'
    if reading.value is None:
        held = f", but {kept}" if reading.verdict == "firing" and spec.no_data == "resolve" else ""
        return f'it has no value, and "no_data" is "{spec.no_data}"{held}'
    if passes(reading.value, bound):
        if reading.verdict == "pending":
            return f'{rule}, but not yet for {format_duration(spec.hold)} ("for")'
        return rule if reading.verdict == "firing" else f'{rule}, but "having" is not met: {spec.having}'
    if reading.verdict != "firing":
        return f"not {rule}"
    if spec.recover_at is not None and passes(reading.value, spec.recover_at):
        return f'not {rule}, but it has not come back to {spec.recover_at:g} ("recover_at")'
    return f"not {rule}, but {kept}"
