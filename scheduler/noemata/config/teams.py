"""Teams: each has a folder, whose SQL runs as its own ClickHouse user."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import combinations
from typing import Annotated

from pydantic import AfterValidator, Field

from noemata.config.delivery import AlertLabels
from noemata.config.fields import Count, PlainName, SecretSource, Section
from noemata.support.times import Duration

FOLDER_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_-]*(/[A-Za-z0-9_][A-Za-z0-9_-]*)*$"
# For a team that has no labels. With none, its Prometheus rules could send another's alert, and so resolve it.
TEAM_LABEL = "noemata_team"


def _folder(text: str) -> str:
    if not re.fullmatch(FOLDER_PATTERN, text):
        raise ValueError('write a folder under @frames/, such as "teams/payments", in letters, digits, _ and -')
    return text


class TeamLimits(Section):
    """A workflow that passes one of these is invalid."""

    min_interval: Duration | None = None
    """The shortest time between two occurrences of a workflow."""
    max_workflows: Count | None = None
    """How many enabled workflows the team may have."""
    max_timeout: Annotated[Duration, Field(gt=0)] | None = None
    """The longest `timeout` of a workflow. It also lowers the default."""


class TeamConfig(Section):
    name: PlainName
    """The team's name."""
    folder: Annotated[str, AfterValidator(_folder)] | None = None
    """Its folder under `@frames/`. The default is its name."""
    username: Annotated[str, Field(min_length=1)] | SecretSource
    """The ClickHouse user that runs its SQL."""
    password: SecretSource | None = None
    database: str | None = Field(default=None, min_length=1)
    """Where its tables are, if they name no database. The default is `clickhouse.database`."""
    labels: AlertLabels = Field(default_factory=dict)
    """Labels for all of its alerts, which its authors cannot override. The default is `noemata_team`."""
    limits: TeamLimits = TeamLimits()

    @cached_property
    def prefix(self) -> str:
        """How each of its paths and refs starts."""
        return f"@frames/{self.folder or self.name}/"

    @property
    def enforced_labels(self) -> dict[str, str]:
        return self.labels or {TEAM_LABEL: self.name}


def team_of(teams: Iterable[TeamConfig], path: str) -> TeamConfig | None:
    """`path` is that of a shared file, or a ref."""
    return next((team for team in teams if path.startswith(team.prefix)), None)


def _kept_apart(teams: list[TeamConfig]) -> list[TeamConfig]:
    for one, other in combinations(teams, 2):
        if one.name == other.name:
            raise ValueError(f'two teams have the name "{one.name}"')
        if one.prefix.startswith(other.prefix) or other.prefix.startswith(one.prefix):
            raise ValueError(f'the folders of "{one.name}" and "{other.name}" overlap')
    return teams


TeamList = Annotated[list[TeamConfig], AfterValidator(_kept_apart)]
