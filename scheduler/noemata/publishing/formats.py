"""What the operator and its publishing Job tell each other. They may be of different releases."""

import gzip
import zlib
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from noemata.support.errors import NoemataError

FORMAT = 1


class Source(msgspec.Struct, frozen=True):
    """One NoemataWorkspace."""

    name: str
    digest: str
    # By path under `@frames/`.
    files: dict[str, Any]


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


class Notes(msgspec.Struct, frozen=True, kw_only=True):
    """The Job's output, which is kept in the revision."""

    format: int = FORMAT
    inputs: str = ""
    workspaces: dict[str, Verdict] = {}
    # Files that `noemata publish` left. They stay until a workspace is accepted.
    inherited: list[str] = []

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
