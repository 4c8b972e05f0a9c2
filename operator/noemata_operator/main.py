"""The `noemata-operator` command."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from noemata import __version__
from noemata.config.delivery import TelemetryConfig
from noemata.support.errors import NoemataError
from noemata.support.tasks import first_of
from noemata.telemetry.logs import configure_logging
from noemata_operator.cluster.api import CONNECTIONS, Api
from noemata_operator.cluster.lease import Lease
from noemata_operator.cluster.watches import watch
from noemata_operator.metrics import OperatorMetrics
from noemata_operator.reconciler import Reconciler
from noemata_operator.workqueue import WorkQueue

log = logging.getLogger(__name__)
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def operate(
    namespace: Annotated[
        list[str] | None, typer.Option(help="A namespace to watch. Repeat it for several. The default is all.")
    ] = None,
    lease_namespace: Annotated[
        str, typer.Option(envvar="POD_NAMESPACE", help="Where the Lease is that lets one replica act.")
    ] = "noemata-system",
    host: Annotated[str, typer.Option(help="The address of /healthz, /readyz and /metrics.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="Their port.")] = 8080,
    debug: Annotated[bool, typer.Option("--debug", help="Log more.")] = False,
) -> None:
    """Run Noemata's Kubernetes operator."""
    configure_logging(TelemetryConfig())
    logging.getLogger(__package__).setLevel(logging.DEBUG if debug else logging.INFO)
    asyncio.run(_run(sorted(set(namespace or ())), lease_namespace, host, port))


async def _run(namespaces: Sequence[str], lease_namespace: str, host: str, port: int) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(CONNECTIONS))
    api, metrics, watching, stopping = Api.connect(), OperatorMetrics(), asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    failures = {namespace: metrics.watch_failures.labels(namespace) for namespace in namespaces or [""]}
    queue = WorkQueue(Reconciler(api, metrics, namespaces).reconcile, metrics)
    lease = Lease(api, lease_namespace, socket.gethostname())
    runner = await _serve(host, port, metrics, alive=queue.healthy, ready=watching.is_set)
    log.info("operator.started", extra={"version": __version__, "namespaces": namespaces or "all"})

    async def lead() -> None:
        await lease.acquire()
        log.info("lease.acquired")
        metrics.leader.set(1)
        await first_of(queue.run(), lease.hold())
        raise NoemataError("the Lease could not be renewed, so another replica may be acting")

    try:
        watches = watch(namespaces, queue.add, lambda namespace: failures[namespace].inc(), watching)
        await first_of(lead(), watches, stopping.wait())
    finally:
        await lease.release()
        await runner.cleanup()


async def _serve(
    host: str, port: int, metrics: OperatorMetrics, *, alive: Callable[[], bool], ready: Callable[[], bool]
) -> web.AppRunner:
    async def probe(request: web.Request) -> web.Response:
        well = alive() if request.path == "/healthz" else ready()
        return web.Response(status=200 if well else 503, text="ok\n" if well else "not ok\n")

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    application = web.Application()
    application.add_routes([web.get("/healthz", probe), web.get("/readyz", probe), web.get("/metrics", scrape)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise NoemataError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return runner


def main() -> None:
    try:
        app(prog_name="noemata-operator")
    except NoemataError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
