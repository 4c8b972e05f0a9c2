"""The workflows that this replica selects: shared ones from the published revision, local ones from the draft."""

import asyncio
import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from noemata.clickhouse.database import NotFreshError
from noemata.config.model import Selection
from noemata.publishing.formats import teams_in
from noemata.publishing.revisions import Revision, Revisions
from noemata.state.refs import scoped_ref, split_ref, split_scope
from noemata.store.files import FileVersion
from noemata.support.batching import Batcher
from noemata.workspace.catalog import Catalog
from noemata.workspace.draft import draft_stamp, read_draft
from noemata.workspace.names import canonical, is_local, shared_path
from noemata.workspace.teams import NO_TEAMS, Teams, catalog_of
from noemata.workspace.workflow import Workflow

log = logging.getLogger(__name__)

# An older head comes from a lagging replica, which soon catches up, or from a restore, which does not.
OLDER_HEAD_SECONDS = 30.0
# A connection may stay with one lagging replica, so this often only a replica that is up to date may give the head.
FRESH_HEAD_SECONDS = 15.0


@dataclass(frozen=True)
class Draft:
    root: Path
    instance: str


@dataclass(frozen=True)
class _Part:
    workflows: Mapping[str, Workflow]
    # The problems to report, by ref or by path.
    invalid: Mapping[str, str]
    # The refs and paths, as the workspace names them, whose workflows may only seem to be gone.
    unreadable: frozenset[str]
    invalid_labels: Mapping[str, Mapping[str, str]]
    renamed_from: Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False)
class Listing:
    """A part is None while it is not selected, or has never been read. Nothing is concluded from its absence."""

    revision: Revision | None = None
    instance: str | None = None
    shared: _Part | None = None
    local: _Part | None = None
    # Of the head that names the revision. It rises with each publish, and with a rollback too.
    version: int = 0
    # Those of the config.
    teams: Teams = NO_TEAMS
    workflows: dict[str, Workflow] = field(init=False, default_factory=dict)
    invalid: dict[str, str] = field(init=False, default_factory=dict)
    # The old refs of each renamed workflow, and the new ones of each old ref.
    renamed_from: dict[str, Sequence[str]] = field(init=False, default_factory=dict)
    successors: dict[str, list[str]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for part in filter(None, (self.shared, self.local)):
            self.workflows.update(part.workflows)
            self.invalid.update(part.invalid)
            self.renamed_from.update(part.renamed_from)
        for ref, former in self.renamed_from.items():
            for old in former:
                self.successors.setdefault(old, []).append(ref)

    def runnable(self, ref: str) -> Workflow | None:
        workflow = self.workflows.get(ref)
        return workflow if workflow and workflow.enabled else None

    def covers(self, ref: str) -> bool:
        return self._part_of(ref) is not None

    def retired(self, ref: str) -> bool:
        """Removed or disabled. An invalid workflow is neither: it keeps its state and its open alerts."""
        if ref in self.workflows:
            return not self.workflows[ref].enabled
        part, bare = self._part_of(ref), split_scope(ref)[0]
        return part is not None and part.unreadable.isdisjoint((bare, split_ref(bare)[0]))

    def labels_of(self, ref: str) -> Mapping[str, str]:
        """The labels that lead to a workflow's owners, even while it is invalid."""
        if ref in self.workflows:
            return self.workflows[ref].fixed_labels
        parts = filter(None, (self._part_of(ref), self.local))
        return next(filter(None, (part.invalid_labels.get(split_scope(ref)[0]) for part in parts)), {})

    def revision_of(self, workflow: Workflow) -> str | None:
        return self.revision.id if self.revision and not workflow.local else None

    def _part_of(self, ref: str) -> _Part | None:
        instance = split_scope(ref)[1]
        if ref in self.workflows and not self.workflows[ref].local:
            return self.shared
        return self.shared if instance is None else self.local if instance == self.instance else None


class Definitions:
    def __init__(
        self, revisions: Revisions, selection: Selection, draft: Draft | None, teams: Teams = NO_TEAMS
    ) -> None:
        self._revisions = None if selection == "local" else revisions
        self._draft = None if selection == "non_local" else draft
        self.listing = Listing(instance=self._draft.instance if self._draft else None, teams=teams)
        self._head: FileVersion | None = None
        self._older_since: float | None = None
        self._fresh_due = 0.0
        self._stamp: Hashable = None
        self._published: Catalog | None = None
        self._drafted: Catalog | None = None
        self._refreshes: Batcher[None, None] = Batcher(self._refresh_for_all, limit=1 << 30)

    async def refresh(self) -> Listing:
        """The listing as it was at some moment after this call. Unless it changed, that costs one small query."""
        await self._refreshes.submit(None)
        return self.listing

    async def _refresh_for_all(self, callers: list[None]) -> list[None]:
        try:
            if self._draft:
                await self._refresh_local(self._draft)
        finally:
            if self._revisions:
                await self._refresh_shared(self._revisions)
        return callers

    async def _refresh_shared(self, revisions: Revisions) -> None:
        head = await self._read_head(revisions)
        if head is None or self._is_lagging(head):
            return
        if self._head and head.hash == self._head.hash:
            # A rename made since then names a later version, and a scheduler that seems behind it waits.
            if head != self._head:
                self._head, self.listing = head, replace(self.listing, version=head.version)
            return
        revision = await revisions.at(head)
        catalog = self._published = await asyncio.to_thread(
            catalog_of, await revisions.files(revision), teams_in(revision.notes, self.listing.teams), self._published
        )
        shared = _Part(
            catalog.workflows, catalog.invalid, frozenset(catalog.invalid), catalog.invalid_labels, catalog.renamed_from
        )
        self._head, self.listing = head, replace(self.listing, revision=revision, shared=shared, version=head.version)
        log.info("revision.loaded", extra={"revision": revision.id, "workflows": len(catalog.workflows)})

    async def _read_head(self, revisions: Revisions) -> FileVersion | None:
        """The first is always fresh, because an old one would resolve the alerts of every newer workflow."""
        now = asyncio.get_running_loop().time()
        if self._head and now < self._fresh_due:
            return await revisions.head()
        try:
            head = await revisions.head(fresh=True)
        except NotFreshError:
            if self._head is None:
                raise
            head = self._head
        self._fresh_due = now + FRESH_HEAD_SECONDS
        return head

    def _is_lagging(self, head: FileVersion) -> bool:
        if self._head is None or head.version >= self._head.version:
            self._older_since = None
            return False
        now = asyncio.get_running_loop().time()
        if self._older_since is None:
            self._older_since = now
        return now - self._older_since < OLDER_HEAD_SECONDS

    async def _refresh_local(self, draft: Draft) -> None:
        stamp = await asyncio.to_thread(draft_stamp, draft.root)
        if self.listing.local is None or stamp != self._stamp:
            catalog = self._drafted = await asyncio.to_thread(
                lambda: catalog_of(read_draft(draft.root), self.listing.teams, self._drafted)
            )
            self._stamp, self.listing = stamp, replace(self.listing, local=self._local_part(catalog, draft.instance))

    def _local_part(self, catalog: Catalog, instance: str) -> _Part:
        scoped = {scoped_ref(ref, instance): workflow for ref, workflow in catalog.workflows.items() if workflow.local}
        in_local_files = {
            problem.ref or canonical(shared_path(problem.path))
            for problem in catalog.problems
            if is_local(problem.path)
        }
        known = self.listing.workflows.keys() | self.listing.invalid.keys()
        invalid = {}
        for key, message in catalog.invalid.items():
            # A fault in a shared file of the draft is not this instance's concern, unless a local workflow needs it.
            name = scoped_ref(key, instance) if split_ref(key)[1] else key
            if key in in_local_files or (name != key and name in known):
                invalid[name] = message
        workflows = {ref: replace(workflow, ref=ref) for ref, workflow in scoped.items()}
        renamed = {
            scoped_ref(ref, instance): [scoped_ref(old, instance) for old in former]
            for ref, former in catalog.renamed_from.items()
        }
        return _Part(workflows, invalid, frozenset(catalog.invalid), catalog.invalid_labels, renamed)


class NoDefinitions(Definitions):
    """Every shared workflow counts as removed, whatever is published."""

    def __init__(self, revisions: Revisions) -> None:
        super().__init__(revisions, "non_local", None)
        self.listing = Listing(shared=_Part({}, {}, frozenset(), {}, {}))

    async def refresh(self) -> Listing:
        return self.listing
