"""One event a line on standard output."""

import asyncio
import os
import select
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from noemata.alerts.events import Event
from noemata.delivery.send_queue import RefusedError, Sink, UnavailableError

STDOUT = 1


class StdoutSink(Sink[Event]):
    def __init__(self, descriptor: int = STDOUT) -> None:
        self._descriptor = descriptor

    async def send(self, batch: Sequence[Event]) -> int:
        lines = [event.json() + b"\n" for event in batch]
        written: Future[None] = Future()
        written.set_running_or_notify_cancel()
        # A pool's thread that is stuck on a full pipe would keep the process from exiting.
        threading.Thread(target=self._write, args=(lines, written), name="stdout", daemon=True).start()
        await asyncio.wrap_future(written)
        return 0

    def _write(self, lines: Sequence[bytes], written: Future[None]) -> None:
        try:
            for line in lines:
                write_whole(self._descriptor, line)
        except BrokenPipeError:
            written.set_exception(RefusedError("standard output is closed", divisible=False))
        except OSError as error:
            written.set_exception(UnavailableError(f"cannot write to standard output: {error.strerror}"))
        else:
            written.set_result(None)


def write_whole(descriptor: int, line: bytes) -> None:
    """One write a line keeps events and logs apart in a pipe that they share. It holds none of Python's locks."""
    while line:
        try:
            line = line[os.write(descriptor, line) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
