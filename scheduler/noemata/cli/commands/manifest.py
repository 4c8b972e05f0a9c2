import sys
import unicodedata
from typing import Annotated

import typer

from noemata.cli.common import config_path, printable
from noemata.cli.reporting import offline_ranking, offline_teams, print_warnings
from noemata.evaluation.validation import validate_shared
from noemata.publishing.manifest import CLIENT_SIDE_BYTES, as_yaml, kubernetes_name, size_of, workspace_resource
from noemata.support.errors import NoemataError
from noemata.workspace.access import is_access_file
from noemata.workspace.names import ROOT
from noemata.workspace.problems import MAX_PRINTED, error_lines

app = typer.Typer(add_completion=False)


@app.command()
def manifest(
    ctx: typer.Context,
    deployment: Annotated[
        str, typer.Option(help="The NoemataDeployment that is to run the files. A team writes NAMESPACE/NAME.")
    ],
    name: Annotated[str | None, typer.Option(help="The resource's name. The default is the deployment's.")] = None,
    namespace: Annotated[str | None, typer.Option(help="The resource's Kubernetes namespace.")] = None,
    folder: Annotated[str, typer.Option(help="Take only the files under this folder of @frames/.")] = "",
) -> None:
    """Validate the workspace and print it as a NoemataWorkspace. It needs no config file and no server."""
    elsewhere, has_namespace, deployment = deployment.rpartition("/")
    reference = {"name": kubernetes_name("--deployment", deployment)}
    reference |= {"namespace": kubernetes_name("--deployment", elsewhere)} if has_namespace else {}
    name = kubernetes_name("--name", name or deployment)
    namespace = namespace and kubernetes_name("--namespace", namespace)
    root = config_path(ctx).absolute().parent
    teams = offline_teams(ctx)
    report = validate_shared(root, offline_ranking(ctx), teams)
    draft = report.files
    under = unicodedata.normalize("NFC", folder).removeprefix("./").removeprefix(ROOT).strip("/")
    prefix = f"{ROOT}/{under}/" if under else f"{ROOT}/"
    files = {path: content for path, content in draft.items() if path.startswith(prefix)}
    if not files:
        raise NoemataError(f"{root / prefix} holds no shared files")
    # The whole draft is read, because a folder may borrow frames and templates from outside itself.
    if problems := [problem for problem in report.problems if problem.path in files]:
        raise NoemataError("\n".join(["the workspace is invalid:", *error_lines(problems, MAX_PRINTED)]))
    print_warnings([warning for warning in report.warnings if warning.path.startswith(prefix) or not under])
    for path in sorted(draft.keys() - files.keys()):
        if is_access_file(path) and prefix.startswith(path.rpartition("/")[0] + "/"):
            print(f"note: {printable(path)} guards this folder, so another workspace must hold it", file=sys.stderr)
    if has_namespace and elsewhere != namespace and (home := teams.folder_of(prefix)):
        # The operator puts a team's files under the team's folder again.
        files = {f"{ROOT}/{path.removeprefix(home)}": content for path, content in files.items()}
    resource = workspace_resource(files, name, reference, namespace)
    if size_of(resource) > CLIENT_SIDE_BYTES:
        print("note: this is too large for plain `kubectl apply`; add --server-side", file=sys.stderr)
    sys.stdout.buffer.write(as_yaml(resource).encode())
