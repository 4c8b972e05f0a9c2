import os

import pytest
from hypothesis import HealthCheck, settings

from tests.harness.in_process import InProcessWorkspace

# Seeded and untimed, so that a run's result never depends on luck or load.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# No test may reach a cluster that it did not start.
os.environ["KUBECONFIG"] = os.devnull


@pytest.fixture
def workspace(tmp_path):
    return InProcessWorkspace(tmp_path / "workspace")
