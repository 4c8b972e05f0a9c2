"""Runs with different params keep their state apart, each in a scope. A scope that is no longer run is forgotten."""

import re
from collections.abc import Mapping

import msgspec

from noemata.alerts.events import Event
from noemata.evaluation.state import State
from noemata.support.times import DAY, Millis

# Longer than any month, so that a monthly trigger keeps its state.
KEPT_FOR = 35 * DAY
# Noting every run would change the state every time.
NOTED_EVERY = DAY

_SCOPE = re.compile(r'\{".*"\}$')


def scope_of(params: Mapping[str, str]) -> str:
    """It ends the keys of the run's steps and tables."""
    return msgspec.json.encode(params, order="sorted").decode() if params else ""


def forget_unused(state: State, last_runs: Mapping[str, Millis], current: str, at: Millis) -> list[Event]:
    """Notes this run in `state`, drops the old scopes from it, and gives the alerts that were open in them."""
    tables = {key: found[0] for key in state.tables if (found := _SCOPE.search(key))}
    state.scopes = {}
    for scope in sorted({step.scope for step in state.steps.values()}.union(tables.values()) - {""}):
        last = last_runs.get(scope, at)
        if scope == current and at - last >= NOTED_EVERY:
            last = at
        if at - last < KEPT_FOR + NOTED_EVERY:
            state.scopes[scope] = last
    for key, scope in tables.items():
        if scope not in state.scopes:
            del state.tables[key]
    old = [key for key, step in state.steps.items() if step.scope and step.scope not in state.scopes]
    return [alert for key in old for alert in state.steps.pop(key).alerts.values()]
