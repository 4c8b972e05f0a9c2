"""The spec of a NoemataWorkspace."""

from pydantic import Field

from noemata_operator.resources.fields import Model, NameRef, Opaque


class WorkspaceSpec(Model):
    deployment_ref: NameRef
    """The NoemataDeployment that runs these files."""
    files: dict[str, Opaque] = Field(max_length=5000)
    """Frames, workflows, templates and access files, by their path under `@frames/`."""
