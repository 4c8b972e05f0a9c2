"""An HTTP server inside the test's event loop, which records requests and answers as it is told."""

import asyncio
import inspect
import json
from typing import NamedTuple

from aiohttp import web

from tests.harness.processes import eventually, free_port


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """`answer`, which may be async, turns a `Received` into a status or a response. While `gate` is clear, it hangs."""

    def __init__(self, answer=lambda _: 200):
        self.answer = answer
        self.host, self.port = "127.0.0.1", free_port()
        self.url = f"http://{self.host}:{self.port}"
        self.requests = []
        self.accepted = []
        self.gate = asyncio.Event()
        self.gate.set()

    async def __aenter__(self):
        app = web.Application(client_max_size=0)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, self.port).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        received = Received(request.path, request.headers, await request.read())
        self.requests.append(received)
        await self.gate.wait()
        answer = self.answer(received)
        answer = await answer if inspect.isawaitable(answer) else answer
        response = web.Response(status=answer) if isinstance(answer, int) else answer
        if response.status < 300:
            self.accepted.append(received)
        return response

    async def wait_for(self, count):
        """The accepted requests, once there are this many."""
        await eventually(lambda: len(self.accepted) >= count, f"{count} accepted requests", interval=0.01)
        return self.accepted
