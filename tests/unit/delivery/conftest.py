import pytest

from noemata.delivery import send_queue, sender


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(send_queue, "FIRST_BACKOFF_SECONDS", 0.005)
    monkeypatch.setattr(send_queue, "MAX_BACKOFF_SECONDS", 0.02)
    monkeypatch.setattr(sender, "FLUSH_SECONDS", 0.1)
