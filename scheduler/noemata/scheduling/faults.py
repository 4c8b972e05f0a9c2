"""What is wrong with a replica now, as the alerts that would say so. One shared cause is one alert."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from noemata.scheduling.context import Context
from noemata.scheduling.manager import Manager
from noemata.scheduling.runner import OVERDUE_AFTER
from noemata.sql.scan import fingerprint
from noemata.state.commit import CANNOT_COMMIT
from noemata.support.times import MINUTE, SECOND, format_duration

# A loss is over in an instant, so it counts as a fault until this long after it can first fire.
LOSS_LASTS = 10 * MINUTE
NAMED_WORKFLOWS = 5
# Times and sizes differ from run to run, while the cause stays.
_FIGURES = re.compile(r"\b\d[\d.:,TZ-]*")


@dataclass(frozen=True, slots=True)
class Fault:
    name: str
    title: str
    summary: str
    workflow: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)


def faults_of(manager: Manager, context: Context) -> Iterator[Fault]:
    clickhouse, coordinator = context.clickhouse, manager.coordinator
    if not clickhouse.up:
        yield Fault("NoemataClickHouseDown", "ClickHouse is down, so no workflow runs", clickhouse.error)
    elif not manager.store.up:
        yield Fault("NoemataFileStoreDown", "The definitions cannot be read", manager.store.error)
    if not coordinator.up:
        yield Fault("NoemataKeeperDown", "Keeper is down, so no workflow runs", coordinator.error)
    yield from _destinations(context)
    yield from _workflows(manager, context, can_run=clickhouse.up and coordinator.up)


def _destinations(context: Context) -> Iterator[Fault]:
    recently = asyncio.get_running_loop().time() - (context.config.self_alerts.hold + LOSS_LASTS) / SECOND
    for name, stats in context.delivery.stats():
        if not stats.up and stats.waiting:
            yield Fault(
                "NoemataDestinationDown", f"Events are not reaching {name}", stats.error, "", {"destination": name}
            )
        if stats.last_loss and stats.last_loss[0] > recently:
            title = f"Events for {name} were lost"
            yield Fault("NoemataDeliveryDropped", title, stats.last_loss[1], "", {"destination": name})


def _workflows(manager: Manager, context: Context, *, can_run: bool) -> Iterator[Fault]:
    listing, overdue = context.definitions.listing, context.storage.clock() - OVERDUE_AFTER
    causes: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    uncommitted: dict[str, str] = {}
    for ref, runner in manager.runners.items():
        is_late = can_run and runner.next_occurrence is not None and runner.next_occurrence < overdue
        if not (is_late or runner.error or ref in listing.invalid) or ref not in context.assigned:
            continue
        workflow = listing.runnable(ref)
        if problem := listing.invalid.get(ref):
            # What follows its own path and field.
            cause, message = problem.split(": ", 2)[-1], f"is invalid: {problem}"
        elif workflow and runner.error and runner.error.startswith(CANNOT_COMMIT):
            uncommitted[ref] = runner.error
            continue
        elif workflow and runner.error:
            cause, message = f"{workflow.source} {_FIGURES.sub('', runner.error)}", f"is failing: {runner.error}"
        elif workflow:
            cause = message = f"is overdue: an occurrence has waited for over {format_duration(OVERDUE_AFTER)}"
        else:
            continue
        causes[cause, fingerprint(dict(listing.labels_of(ref)))][ref] = message
    if uncommitted:
        yield Fault(
            "NoemataCommitsFailing", "Runs cannot commit, so only Alertmanager gets events", _listed(uncommitted)
        )
    for (cause, _), messages in causes.items():
        ref, labels = min(messages), listing.labels_of(min(messages))
        if len(messages) == 1:
            yield Fault("NoemataWorkflowFailing", f"Workflow {ref} cannot alert", f"{ref} {messages[ref]}", ref, labels)
        else:
            shared = {**labels, "cause": fingerprint(cause)[:8]}
            yield Fault(
                "NoemataWorkflowFailing", f"{len(messages):,} workflows cannot alert", _listed(messages), "", shared
            )


def _listed(messages: Mapping[str, str]) -> str:
    first, *others = sorted(messages)
    more = f" and {len(others) - NAMED_WORKFLOWS:,} more" if len(others) > NAMED_WORKFLOWS else ""
    also = f"\nThe same goes for {', '.join(others[:NAMED_WORKFLOWS])}{more}" if others else ""
    return f"{first} {messages[first]}{also}"
