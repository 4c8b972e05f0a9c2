import pytest

from tests.e2e.stack import attached
from tests.e2e.team import Team
from tests.harness.statuses import assert_conventions


@pytest.fixture(scope="package")
def stack():
    with attached() as stack:
        yield stack


@pytest.fixture
def team(stack, request):
    """Whatever the scenario, every status keeps the conventions and no password shows."""
    team = Team(stack, request.node.name.removeprefix("test_"))
    team.set_up()
    try:
        with stack.api.watching("NoemataDeployment", team.namespace) as changes:
            yield team
        for _, resource in changes:
            assert_conventions(resource)
        assert "s3cret" not in team.everything_visible()
        assert "Traceback" not in team.operator_log()
    finally:
        # pytest shows this when the test has failed.
        print(team.describe())
        team.tear_down()
