"""Which namespaces' resources a deployment runs, and as whom."""

from collections.abc import Mapping
from typing import Literal

from pydantic import ConfigDict, Field

from noemata.config.teams import FOLDER_PATTERN, TeamConfig
from noemata_operator.resources.derived import derived_from
from noemata_operator.resources.fields import LoginRef, Model, NamespaceName, PlainName, rules


class Requirement(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                "In and NotIn need values, and the other operators take none",
            )
        )
    )

    key: str = Field(min_length=1, max_length=317)
    """The label's name."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How it is tested."""
    values: list[str] = Field(default=[], max_length=100)
    """For `In` and `NotIn`."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        holds = labels.get(self.key) in self.values if self.operator.endswith("In") else self.key in labels
        return holds == (self.operator in ("In", "Exists"))


class LabelSelector(Model):
    match_labels: dict[str, str] = Field(default={})
    """Labels that must all be there."""
    match_expressions: list[Requirement] = Field(default=[], max_length=20)
    """Tests that must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


@derived_from(TeamConfig, without=["username"])
class Team(Model):
    name: PlainName
    """The team's name."""
    folder: str | None = Field(default=None, pattern=FOLDER_PATTERN, max_length=200)
    """The folder under `@frames/` that its files go into. The default is its name."""
    namespaces: list[NamespaceName] = Field(default=[], max_length=200)
    """The namespaces whose resources are the team's."""
    namespace_selector: LabelSelector | None = None
    """More of them, by their labels. A team that lists a namespace wins, and then the first whose selector matches."""
    query_secret_ref: LoginRef
    """The ClickHouse user that runs its SQL. It needs no grant on the file store."""

    @property
    def prefix(self) -> str:
        return f"@frames/{self.folder or self.name}/"


class PrometheusRules(Model):
    selector: LabelSelector = LabelSelector()
    """Which PrometheusRule resources run. The default is all, but for those about Noemata itself."""
    namespace_selector: LabelSelector | None = None
    """Where to look. The default is this namespace alone, and `{}` is every one. Another must belong to a team."""
