"""The spec of a NoemataWorkspace."""

from pydantic import Field

from noemata_operator.resources.fields import Model, NamespaceName, ObjectName, Opaque, rules

_PATHS = rules(
    ("self.all(path, !path.startsWith('@frames/'))", "write each path without @frames/ before it"),
    (
        "self.all(path, path.matches("
        "'([.](frame|workflows|templates)|(^|/)access)[.](json|ya?ml)$|[.]rules[.]ya?ml$'))",
        "only *.frame, *.workflows, *.templates and access files are published, as .yaml, .yml or .json, "
        "and *.rules.yaml",
    ),
    (
        "self.all(path, !path.matches('(^|/)[./]|[.]local[.][^/]*$'))",
        "a path is relative, no part of it starts with a dot, and a local file is never published",
    ),
)


class DeploymentRef(Model):
    name: ObjectName
    """Its name."""
    namespace: NamespaceName | None = None
    """Its namespace, if that is not this one. One of its teams must then select this namespace."""


class WorkspaceSpec(Model):
    deployment_ref: DeploymentRef
    """The NoemataDeployment that runs these files."""
    files: dict[str, Opaque] = Field(max_length=5000, json_schema_extra=_PATHS)
    """Frames, workflows, templates, rule files and access files, by path under `@frames/` or the team's folder."""
    skip_query_check: bool = False
    """Publish without asking ClickHouse to compile the queries, as for tables that do not exist yet."""
