import pytest

from tests.e2e.stack import attached
from tests.e2e.team import Team
from tests.harness.statuses import assert_conventions


@pytest.fixture(scope="package")
def stack():
    with attached() as stack:
        yield stack


@pytest.fixture
def unwatched_team(stack, request):
    """For a scenario that begins with no CRD."""
    team = Team(stack, request.node.name.removeprefix("test_"))
    team.set_up()
    yield team
    # pytest shows this when the test has failed.
    print(team.describe())
    team.tear_down()


@pytest.fixture
def team(stack, unwatched_team):
    """Whatever the scenario, every status keeps the conventions and no password shows."""
    team = unwatched_team
    with stack.api.watching("NoemataDeployment", team.namespace) as changes:
        yield team
    for _, resource in changes:
        assert_conventions(resource)
    assert "s3cret" not in team.everything_visible()
    assert "Traceback" not in team.operator_log()
