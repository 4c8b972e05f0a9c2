import pytest

from noemata.delivery import lane, outbox


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(lane, "FIRST_BACKOFF_SECONDS", 0.005)
    monkeypatch.setattr(lane, "MAX_BACKOFF_SECONDS", 0.02)
    monkeypatch.setattr(outbox, "FLUSH_SECONDS", 0.1)
