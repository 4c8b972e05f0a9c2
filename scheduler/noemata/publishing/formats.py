"""What the operator and its publishing Job tell each other. They may be of different releases."""

import gzip
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import msgspec

from noemata.support.errors import NoemataError
from noemata.workspace.names import canonical
from noemata.workspace.teams import Teams

FORMAT = 1
RULE_KIND = "PrometheusRule"


def described(name: str) -> str:
    if not name:
        return "what `noemata publish` left"
    return name.replace("/", " ", 1) if name.count("/") == 2 else f"NoemataWorkspace {name}"


class Source(msgspec.Struct, frozen=True):
    """One NoemataWorkspace or PrometheusRule."""

    # NAME in the deployment's namespace, NAMESPACE/NAME in another, or PrometheusRule/NAMESPACE/NAME.
    name: str
    digest: str
    # By path under its folder.
    files: dict[str, Any]
    # Its team's, as `@frames/FOLDER/`. Empty for the platform's.
    folder: str = ""
    # Enforced on the alerts of its files.
    labels: dict[str, str] = {}
    skips_query_check: bool = False
    # The operator may not read its namespace just now, so its files stay as they are.
    is_unseen: bool = False


class Bundle(msgspec.Struct, frozen=True, kw_only=True):
    """The Job's input."""

    format: int = FORMAT
    deployment: str
    # The operator's hash of all this, which it looks for in the revision's notes.
    inputs: str
    # Oldest first.
    workspaces: list[Source]

    def pack(self) -> bytes:
        return gzip.compress(msgspec.json.encode(self), mtime=0)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        try:
            bundle = msgspec.json.decode(gzip.decompress(packed), type=cls)
        except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
            raise NoemataError(f"cannot read the operator's bundle of workspaces: {error}") from None
        if bundle.format != FORMAT:
            raise NoemataError(f"the operator's bundle has format {bundle.format}, which only a newer image reads")
        return bundle


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    # Of the files that were checked, which are not the ones published if they were refused.
    digest: str
    # What the revision holds for this workspace.
    paths: list[str]
    accepted: bool
    clash: bool = False
    # An accepted workspace has some when another that it relied on is gone.
    problems: list[str] = []
    # `QueryRefused`, `CheckPending` or `FileDeleted`, if that is what the problems are about.
    reason: str = ""
    folder: str = ""
    labels: dict[str, str] = {}
    # Of its workflows in the revision: how many, the ids of those that run by the path in their refs, and invalid refs.
    workflows: int | None = None
    scheduled: dict[str, list[str]] = {}
    invalid: list[str] = []

    @property
    def may_pass_later(self) -> bool:
        """With the same files, once ClickHouse answers, or has the table or the grant."""
        return self.reason in ("QueryRefused", "CheckPending")


class Notes(msgspec.Struct, frozen=True, kw_only=True):
    """The Job's output, which is kept in the revision. `noemata publish` notes only `teams`."""

    format: int = FORMAT
    inputs: str = ""
    workspaces: dict[str, Verdict] = {}
    # Files that `noemata publish` left. They stay until a workspace is accepted.
    inherited: list[str] = []
    # The teams that the files were published for, by their folders.
    teams: dict[str, str] = {}
    # Files of deleted workspaces that others still need.
    leftovers: list[str] = []

    @classmethod
    def of(cls, notes: Mapping[str, Any]) -> Self:
        """Notes that cannot be read are an error: taking them as empty would drop each workspace's last good files."""
        try:
            read = msgspec.convert(notes, cls)
        except msgspec.ValidationError as error:
            raise NoemataError(f"cannot read the current revision's notes: {error}") from None
        if read.format != FORMAT:
            raise NoemataError(f"the current revision's notes have format {read.format}, which is too new")
        return read


def teams_in(notes: Mapping[str, Any], configured: Teams) -> Teams:
    """With what a revision's notes add."""
    read = Notes.of(notes)
    labelled = (verdict for verdict in read.workspaces.values() if verdict.labels)
    labels = {canonical(path): verdict.labels for verdict in labelled for path in verdict.paths}
    return replace(configured, published=read.teams, labels=labels)
