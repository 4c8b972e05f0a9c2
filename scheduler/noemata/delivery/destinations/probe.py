"""Tries a destination without sending it an event."""

from noemata.clickhouse.database import Database
from noemata.clickhouse.reading import lacks_grant
from noemata.config.delivery import Destination
from noemata.delivery.destinations.alertmanager import alerts_url
from noemata.delivery.destinations.http import HttpClient
from noemata.delivery.destinations.otlp import export
from noemata.delivery.destinations.table import TableSink
from noemata.delivery.destinations.webhook import WebhookSink
from noemata.support.errors import NoemataError


async def probe(destination: Destination, database: Database) -> list[str]:
    """What is wrong with it, for each of its peers. No message holds a secret."""
    try:
        if destination.type == "stdout":
            return []
        if destination.type == "clickhouse":
            return await _probe_table(TableSink(destination.table, database), database)
        client = HttpClient(destination)
        try:
            if destination.type == "alertmanager":
                return [fault for url in destination.urls if (fault := await _probe_peer(client, url))]
            if destination.type == "otlp":
                await export(client, destination.endpoint, "logs", b"")
            else:
                # Only a POST would show more than that it can be reached, and that might page someone.
                await client.request("OPTIONS", WebhookSink(destination, client).url(), None, {})
        finally:
            await client.close()
    except NoemataError as error:
        return [str(error)]
    return []


async def _probe_table(sink: TableSink, database: Database) -> list[str]:
    await sink.columns()
    grant = f"INSERT ON {sink.table}"
    return [f"the server's identity needs GRANT {grant}"] if await lacks_grant(database, grant) else []


async def _probe_peer(client: HttpClient, url: str) -> str | None:
    try:
        reply = await client.request("POST", alerts_url(url), b"[]", {"Content-Type": "application/json"})
    except NoemataError as error:
        return f"{url}: {error}"
    return None if reply.ok else f"{url}: {reply}"
