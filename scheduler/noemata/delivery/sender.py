"""Hands each event to every destination's own queue."""

import asyncio
from collections.abc import Sequence
from typing import Protocol, Self

from noemata.alerts.events import Event
from noemata.clickhouse.database import Database
from noemata.config.delivery import DeliveryConfig, Destination, HttpOptions
from noemata.delivery.channel import Channel, TransitionChannel
from noemata.delivery.destinations.alertmanager import AlertmanagerChannel
from noemata.delivery.destinations.http import HttpClient
from noemata.delivery.destinations.stdout import StdoutSink
from noemata.delivery.destinations.table import TableSink
from noemata.delivery.destinations.webhook import WebhookSink
from noemata.delivery.send_queue import DeliveryStats, SendQueue, Sink
from noemata.support.errors import UsageError

# A stopping scheduler hands its workflows over within 3 seconds.
FLUSH_SECONDS = 2.0


class Tallies(Protocol):
    def delivery_stats(self, destination: str) -> DeliveryStats: ...


class Delivery:
    """Implements the runtime's Outbox. Call it on the event loop, inside `async with`."""

    def __init__(
        self, config: DeliveryConfig, database: Database, metrics: Tallies, public_url: str | None = None
    ) -> None:
        self._public_url = public_url
        self._config = config
        self._database = database
        self._metrics = metrics
        self._clients: list[HttpClient] = []
        self._channels = []
        for index, (name, destination) in enumerate(config.by_name().items()):
            try:
                self._channels.append(self._channel(name, destination))
            except UsageError as error:
                raise UsageError(f"workflows.delivery.destinations[{index}]: {error}") from None

    async def __aenter__(self) -> Self:
        for channel in self._channels:
            channel.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(channel.close(FLUSH_SECONDS) for channel in self._channels))
        await asyncio.gather(*(client.close() for client in self._clients))

    def emit(self, events: Sequence[Event]) -> None:
        if events:
            for channel in self._channels:
                channel.emit(events)

    def hold_open(self, ref: str, alerts: Sequence[Event]) -> None:
        for channel in self._channels:
            channel.hold_open(ref, alerts)

    def release(self, ref: str) -> None:
        for channel in self._channels:
            channel.release(ref)

    def _channel(self, name: str, destination: Destination) -> Channel:
        sink: Sink[Event]
        match destination.type:
            case "alertmanager":
                client, tally_of = self._client(destination), self._metrics.delivery_stats
                return AlertmanagerChannel(name, destination, self._config, client, tally_of, self._public_url)
            case "stdout":
                sink = StdoutSink()
            case "webhook":
                sink = WebhookSink(destination, self._client(destination))
            case "clickhouse":
                sink = TableSink(destination.table, self._database)
            case "otlp":
                # Protobuf is slow to import, and most deployments never need it.
                from noemata.delivery.destinations.otlp import OtlpSink

                sink = OtlpSink(destination.endpoint, self._client(destination))
        return TransitionChannel(SendQueue(name, sink, self._config, self._metrics.delivery_stats(name)))

    def _client(self, options: HttpOptions) -> HttpClient:
        self._clients.append(HttpClient(options))
        return self._clients[-1]
