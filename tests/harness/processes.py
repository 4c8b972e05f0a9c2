"""Child processes, ports, and waiting on conditions."""

import asyncio
import inspect
import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

TOOLS = Path(os.environ.get("NOEMATA_TEST_TOOLS", Path.home() / ".cache/noemata-test-tools"))
REPOSITORY = Path(__file__).resolve().parents[2]
# Far above what any wait needs on a busy machine: running out means a fault, not slowness.
PATIENCE = 120

# Each test worker has its own range, so that none takes the port of another's stopped server.
# NOEMATA_TEST_PORTS moves them all, for a second run on the same machine.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 8
_FIRST_PORT = int(os.environ.get("NOEMATA_TEST_PORTS", "15000")) + 1000 * _WORKER
_ports = random.SystemRandom()
_handed_out = set()


def free_port():
    """A port below the kernel's ephemeral range, so that no outgoing connection takes it while its server is down."""
    while True:
        port = _ports.randrange(_FIRST_PORT, _FIRST_PORT + 1000)
        if port not in _handed_out and not listening("127.0.0.1", port):
            _handed_out.add(port)
            return port


def listening(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def wait_until(condition, what, timeout=PATIENCE, interval=0.1):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(interval)
    return value


async def eventually(condition, what, timeout=PATIENCE, interval=0.05):
    """`wait_until` for async tests. The condition may be async too."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert clock() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(interval)


class Server:
    """A child process that logs to its folder, and can be stopped, frozen and started again."""

    def __init__(self, folder, port=None, host="127.0.0.1"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.host = host
        self.port = port or free_port()
        self.log = self.folder / "output.log"
        self.process = None

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    @property
    def url(self):
        return f"http://{self.address}"

    def command(self):
        raise NotImplementedError

    def ready(self):
        return listening(self.host, self.port)

    def spawn(self):
        with self.log.open("ab") as log:
            return subprocess.Popen(self.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def start(self):
        self.process = self.spawn()
        try:
            wait_until(self._alive_and_ready, f"{type(self).__name__} to start")
        except BaseException:
            self.kill()
            raise
        return self

    def _alive_and_ready(self):
        assert self.process.poll() is None, f"{type(self).__name__} exited:\n{self.log.read_text()[-3000:]}"
        return self.ready()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
