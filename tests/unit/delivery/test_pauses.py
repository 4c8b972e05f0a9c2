"""Resends on the clock of the event loop, which the test moves."""

import asyncio

from noemata.delivery.destinations import alertmanager
from tests.harness.receiver import Receiver
from tests.harness.samples import REF, delivering, firing


async def test_a_process_that_was_frozen_lets_the_runtime_release_its_workflows_before_it_resends(monkeypatch):
    loop, frozen_for = asyncio.get_running_loop(), 0
    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + frozen_for)
    monkeypatch.setattr(alertmanager, "PAUSE_SECONDS", 100)
    async with Receiver() as peer:
        destination = {"type": "alertmanager", "urls": [peer.url], "resend_interval": "5m", "timeout": "1d"}
        async with delivering(destination) as delivery:
            delivery.hold_open(REF, [firing("moved")])
            delivery.hold_open("kept", [firing("kept", workflow="kept")])
            await peer.wait_for(1)
            frozen_for = 500
            await asyncio.sleep(0.05)
            delivery.release(REF)
            frozen_for = 650
            _, resend = await peer.wait_for(2)
    assert [alert["labels"]["ServiceName"] for alert in resend.json] == ["kept"]
