"""Retrying Jobs: for ever, with capped backoff, and one at a time."""

from dataclasses import dataclass
from typing import TypeVar

from noemata.support.times import HOUR, MINUTE, SECOND, Millis
from noemata_operator.children.jobs import Mode
from noemata_operator.decisions.world import JobSlot
from noemata_operator.resources.status import Attempts, Obstacle

A = TypeVar("A", bound=Attempts)


@dataclass(frozen=True, slots=True)
class Backoff:
    first: Millis
    cap: Millis

    def after(self, failures: int) -> Millis:
        return min(self.cap, self.first << min(failures - 1, 20))


# A grant given in ClickHouse changes nothing that the operator can watch, so even a stall is tried again each minute.
HARMLESS = Backoff(first=4 * SECOND, cap=MINUTE)
# Each of these attempts stops the schedulers for a while.
DISRUPTIVE = Backoff(first=2 * MINUTE, cap=HOUR)
# For queries that ClickHouse refused, which it may take once it has their table or their grant.
RECHECK = Backoff(first=15 * SECOND, cap=10 * MINUTE)


@dataclass(frozen=True, slots=True)
class JobStep:
    delete: bool = False
    start: Mode | None = None


def failed(attempts: A, failure: Obstacle | None, now: Millis, backoff: Backoff = HARMLESS) -> A:
    failures = attempts.failures + 1
    retry_at = now + backoff.after(failures)
    return attempts.model_copy(update={"failure": failure, "failures": failures, "retry_at": retry_at})


def forgiven(attempts: A) -> A:
    return attempts.model_copy(update={"failure": None, "failures": 0, "retry_at": 0})


def aimed_at(attempts: A, attempt: str) -> A:
    return attempts if attempts.attempt == attempt else forgiven(attempts).model_copy(update={"attempt": attempt})


def job_step(slot: JobSlot, attempts: Attempts, wanted: Mode | None) -> JobStep:
    """A finished Job stays, with its log, until the next one needs its name."""
    job = slot.job
    if not slot.busy:
        return JobStep(delete=job is not None, start=wanted) if wanted and not (job and job.deleting) else JobStep()
    if job is None or job.deleting:
        return JobStep()
    # Only a check is safe to interrupt merely because the spec has moved on.
    return JobStep(delete=job.has_result or (job.mode == "check" and job.attempt != attempts.attempt))
