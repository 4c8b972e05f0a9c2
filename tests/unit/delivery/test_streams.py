"""Standard output and the log, in a process of their own."""

import json
import os
import subprocess
import sys

from tests.harness.processes import PATIENCE, REPOSITORY

PRELUDE = """
import asyncio, logging
from noemata.config.delivery import TelemetryConfig
from noemata.telemetry.logs import configure_logging
from tests.harness.processes import eventually
from tests.harness.receiver import Receiver
from tests.harness.samples import delivering, firing
log = logging.getLogger("noemata.test")
"""


def run(script, **streams):
    streams = streams or {"capture_output": True, "text": True}
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + script], cwd=REPOSITORY, timeout=PATIENCE, check=True, **streams
    )


def test_events_go_to_standard_output_and_json_logs_to_standard_error():
    done = run("""
configure_logging(TelemetryConfig())
async def main():
    async with delivering({"type": "stdout"}) as delivery:
        delivery.commit([firing("a"), firing("b\\nc")])
        log.debug("hidden")
        logging.getLogger("library").info("hidden")
        log.info("thing.happened", extra={"workflow": "two\\nlines", "level": 3})
asyncio.run(main())
""")
    assert [json.loads(line)["group"]["ServiceName"] for line in done.stdout.splitlines()] == ["a", "b\nc"]
    [line] = map(json.loads, done.stderr.splitlines())
    assert line.items() >= {"level": "info", "event": "thing.happened", "workflow": "two\nlines", "level_": 3}.items()


def test_text_logs_keep_users_text_inert():
    done = run("""
configure_logging(TelemetryConfig(log_format="text"))
log.error("run.failed", extra={"workflow": "a\\x1b[2Jb\\x9b", "error": "one\\ntwo"})
""")
    assert done.stderr[9:] == 'error   run.failed workflow=a\\x1b[2Jb\\x9b error="one\\ntwo"\n'


def test_a_pipe_that_nobody_reads_holds_up_neither_other_destinations_nor_the_exit():
    unread, pipe = os.pipe()
    script = """
configure_logging(TelemetryConfig())
async def main():
    async with Receiver() as hook, delivering({"type": "stdout"}, {"type": "webhook", "url": hook.url}) as delivery:
        for number in range(12_000):
            log.info("noise", extra={"text": "x" * 100})
        delivery.commit([firing(str(number), summary="x" * 50_000) for number in range(30)])
        await hook.wait_for(30)
        await eventually(lambda: delivery.count("webhook", "delivered") == 30, "the count")
    assert delivery.acknowledged(firing().workflow) == {"stdout": 0, "webhook": 30}
asyncio.run(main())
"""
    try:
        assert run(script, stdout=pipe, stderr=pipe).returncode == 0
    finally:
        os.close(unread)
        os.close(pipe)
