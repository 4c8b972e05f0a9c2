import os

import pytest

from tests.e2e.stack import VARIABLE, Stack, started
from tests.e2e.team import Team
from tests.harness.statuses import assert_conventions


@pytest.fixture(scope="package")
def stack():
    """The one that `python -m tests.e2e.stack` runs this in, or else a new one."""
    if VARIABLE in os.environ:
        yield Stack(os.environ[VARIABLE])
    else:
        with started() as description:
            yield Stack(description)


@pytest.fixture
def team(stack, request):
    """Whatever the scenario, every status keeps the conventions and no password shows."""
    team = Team(stack, request.node.name.removeprefix("test_"))
    team.set_up()
    try:
        with stack.reader.watching("NoemataDeployment", team.namespace) as changes:
            yield team
        for _, resource in changes:
            assert_conventions(resource)
        assert "s3cret" not in team.everything_visible()
        assert "Traceback" not in team.operator_log()
    finally:
        # pytest shows this when the test has failed.
        print(team.describe())
        stack.kubectl("delete", "namespace", team.namespace, "--wait=false")
        team.kubectl.attempt("delete", "noemata", "--all", "--wait=false")
