"""Keeps the files of a deleted workspace whose loss would silently change what another's workflows mean."""

from collections.abc import Collection, Iterable, Mapping

from noemata.workspace.access import is_access_file
from noemata.workspace.names import FRAME, WORKFLOWS, is_kind, is_rule_file
from noemata.workspace.workflow import Workflow


def still_needed(left: Mapping[str, bytes], workflows: Iterable[Workflow], paths: Collection[str]) -> dict[str, bytes]:
    """`workflows` and `paths` are those of the workspaces that stay.

    Without its frame a workflow would borrow a higher one, and without an access file its folder could be open.
    """
    if not left:
        return {}
    used = {path for workflow in workflows for path in workflow.uses}
    guarded = [path for path in paths if is_kind(path, WORKFLOWS) or is_rule_file(path)]

    def is_needed(path: str) -> bool:
        if is_access_file(path):
            folder = path.rpartition("/")[0] + "/"
            return any(other.startswith(folder) for other in guarded)
        return path in used and is_kind(path, FRAME)

    return {path: content for path, content in left.items() if is_needed(path)}


def frame_is_gone(path: str) -> str:
    return (
        f"{path}: its workspace is gone, and it stays published only for these workflows; add a frame at that path, "
        "which may just extend another, or move the workflows"
    )
