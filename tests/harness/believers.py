"""Receivers for virtual time, which work out what they believe from the requests that they get."""

import json
from datetime import datetime

import msgspec

from noemata.alerts.events import Event
from noemata.delivery.destinations.http import Reply
from noemata.support.times import from_datetime

OK = Reply(200, b"", 0)


def instant(text):
    return text and from_datetime(datetime.fromisoformat(text))


class MemoryWebhook:
    """Ignores an id that it has seen, as the manual asks."""

    def __init__(self, clock):
        self.clock = clock
        self.events, self.arrivals, self.requests = [], {}, 0

    async def request(self, method, url, body, headers):
        fields = json.loads(body)
        event = msgspec.convert(fields | {name: instant(fields[name]) for name in ("time", "since")}, Event)
        self.requests += 1
        if event.id not in self.arrivals:
            self.arrivals[event.id] = self.clock()
            self.events.append(event)
        return OK

    def firing(self):
        """As (workflow, the group's values...)."""
        latest = {
            (each.workflow, *each.group.values()): each for each in self.events if each.kind in ("firing", "resolved")
        }
        return {key for key, event in latest.items() if event.kind == "firing"}


class MemoryAlertmanager:
    """An update that is still firing never shortens an alert's life."""

    def __init__(self, clock):
        self.clock = clock
        self.ends = {}

    async def request(self, method, url, body, headers):
        for alert in json.loads(body):
            labels, ends = tuple(sorted(alert["labels"].items())), instant(alert["endsAt"])
            self.ends[labels] = ends if ends <= self.clock() else max(ends, self.ends.get(labels, 0))
        return OK

    def alerts(self, **labels):
        """The labels of those that have not ended."""
        active = (dict(each) for each, ends in self.ends.items() if ends > self.clock())
        return [each for each in active if labels.items() <= each.items()]
