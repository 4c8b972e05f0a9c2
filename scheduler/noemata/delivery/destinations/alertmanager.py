"""Alertmanager: transitions as they happen, and open alerts again and again, to each peer apart."""

import asyncio
import math
import sys
from collections import deque
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

import msgspec

from noemata.alerts.events import Event
from noemata.config.delivery import AlertmanagerDestination, QueueConfig
from noemata.delivery.active_alerts import Key, Ledger
from noemata.delivery.channel import Channel
from noemata.delivery.destinations.alert_format import alert_of
from noemata.delivery.destinations.http import HttpClient
from noemata.delivery.send_queue import DeliveryStats, RefusedError, SendQueue, Sink
from noemata.support import times

# How long an alert lasts when nothing here will resend it.
ONE_OFF = 5 * times.MINUTE
# A resolution is repeated, in case an earlier request, or the workflow's last owner, is slow and reopens the alert.
RESOLVED_REPEATS = 4
# The rounds for which committed state must lack an alert before we resolve it. A run that failed to publish usually
# finds the same alert again within them.
ORPHAN_ROUNDS = 4
# After a pause this long the other replicas may have taken over, and the runtime needs a moment to find out.
PAUSE_SECONDS = 5.0


def alerts_url(peer: str) -> str:
    return f"{peer.rstrip('/').removesuffix('/api/v2/alerts')}/api/v2/alerts"


class AlertmanagerChannel(Channel):
    def __init__(
        self,
        name: str,
        config: AlertmanagerDestination,
        queue: QueueConfig,
        client: HttpClient,
        tally_of: Callable[[str], DeliveryStats],
        public_url: str | None,
    ) -> None:
        self._config = config
        self._ledger = Ledger()
        self._peers = []
        for url in config.urls:
            parts = urlsplit(url)
            label = name if len(config.urls) == 1 else f"{name}/{parts.netloc}{parts.path.rstrip('/')}"
            self._peers.append(_Peer(label, _Poster(url, config, client, self._ledger, public_url), queue, tally_of))

    def start(self) -> None:
        self._clock = asyncio.get_running_loop().time
        for peer in self._peers:
            peer.transitions.start()
            peer.resends.start()
        self._tasks = [asyncio.create_task(self._resend_forever(peer)) for peer in self._peers]

    def emit(self, events: Sequence[Event]) -> None:
        at = self._clock()
        for event in events:
            self._ledger.note(event, at)
        for peer in self._peers:
            peer.transitions.put(events)

    def hold_open(self, ref: str, alerts: Sequence[Event]) -> None:
        opened = self._ledger.hold(ref, alerts, self._clock())
        for peer in self._peers:
            peer.resends.put(opened)

    def release(self, ref: str) -> None:
        self._ledger.release(ref)

    async def close(self, seconds: float) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await asyncio.gather(
            *(lane.close(seconds) for peer in self._peers for lane in (peer.transitions, peer.resends))
        )

    async def _resend_forever(self, peer: "_Peer") -> None:
        interval = self._config.resend_interval / times.SECOND
        while True:
            due = self._clock() + interval
            await asyncio.sleep(interval)
            if self._clock() - due > PAUSE_SECONDS:
                await asyncio.sleep(PAUSE_SECONDS)
            at = self._clock()
            expired = at - self._config.hold_for / times.SECOND
            self._ledger.sweep(
                at,
                times.now(),
                left_before=at - ORPHAN_ROUNDS * interval,
                emitted_before=expired,
                # A peer that never heard of a resolution has by then ended the alert by itself.
                forget_before=max(min(each.rounds[0] for each in self._peers), expired),
            )
            peer.resends.put(self._ledger.keys(resolved_after=peer.rounds[0]))
            await peer.resends.drained()
            peer.rounds.append(at)


class _Poster:
    """One request at a time, each made at the last moment, so that old news never follows new."""

    def __init__(
        self, url: str, config: AlertmanagerDestination, client: HttpClient, ledger: Ledger, public_url: str | None
    ) -> None:
        self._url = alerts_url(url)
        self._public_url = public_url
        self._hold_for = config.hold_for
        self._client = client
        self.ledger = ledger
        self.turn = asyncio.Lock()

    async def post(self, events: Sequence[Event]) -> None:
        now = times.now()
        alerts = [alert_of(each, now=now, lasts=self._lifetime(each), public_url=self._public_url) for each in events]
        body = msgspec.json.encode(alerts)
        reply = await self._client.request("POST", self._url, body, {"Content-Type": "application/json"})
        if reply.status in (400, 413, 422):
            raise RefusedError(f"{reply} for an alert of {events[0].workflow}")
        if not reply.ok:
            raise reply.unavailable()

    def _lifetime(self, event: Event) -> times.Millis:
        return self._hold_for if event.kind == "firing" and self.ledger.is_open(event) else ONE_OFF


class _Transitions(Sink[Event]):
    batch_size = 200

    def __init__(self, poster: _Poster) -> None:
        self._poster = poster

    async def send(self, batch: Sequence[Event]) -> int:
        async with self._poster.turn:
            await self._poster.post(batch)
        return 0


class _Resends(Sink[Key]):
    batch_size = 200

    def __init__(self, poster: _Poster) -> None:
        self._poster = poster

    async def send(self, batch: Sequence[Key]) -> int:
        async with self._poster.turn:
            if events := [event for key in batch if (event := self._poster.ledger.latest(key))]:
                await self._poster.post(events)
        return 0


class _Peer:
    def __init__(
        self, name: str, poster: _Poster, queue: QueueConfig, tally_of: Callable[[str], DeliveryStats]
    ) -> None:
        self.transitions = SendQueue(name, _Transitions(poster), queue, tally_of(name))
        # It holds keys of the ledger, and a round starts only when the last has ended, so it needs no bound.
        unbounded = queue.model_copy(update={"capacity": sys.maxsize})
        self.resends = SendQueue(f"{name}/resends", _Resends(poster), unbounded, tally_of(f"{name}/resends"))
        # When each of the latest complete rounds began.
        self.rounds = deque([-math.inf] * RESOLVED_REPEATS, maxlen=RESOLVED_REPEATS)
