"""Every workflow of a set of files: those that can run, and why the others cannot."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from noemata.detectors.burn_rate import BurnRate
from noemata.detectors.threshold import Threshold
from noemata.promql.recording import Recordings
from noemata.sql.scan import fingerprint
from noemata.sql.snippets import Snippet
from noemata.support.copies import counting_copies, has_large_copies
from noemata.support.errors import NoemataError, UsageError, describe
from noemata.support.jsonfile import did_you_mean
from noemata.workspace.access import access_problems
from noemata.workspace.definition_model import Definition
from noemata.workspace.documents import Document, read_documents
from noemata.workspace.fixed_labels import fixed_labels
from noemata.workspace.frames import Frame, Frames
from noemata.workspace.names import WORKFLOWS, canonical, is_yaml, shared_path
from noemata.workspace.plan import DetectorStep, Plan, PlannedStep, Planner, QueryStep
from noemata.workspace.problems import InvalidError, Problem, error_lines, invalid, parse_model
from noemata.workspace.reading import located
from noemata.workspace.renames import old_refs
from noemata.workspace.routes import AmbiguousRouteError, Match, rooted
from noemata.workspace.rules import Rules, build_rules
from noemata.workspace.scalar_cycles import cycle_in
from noemata.workspace.templates import Expansion, Templates
from noemata.workspace.workflow import Workflow

__all__ = ["Catalog", "Problem", "build_catalog", "matching_refs"]

# An id names a folder of state, and ends a ref. It has no @, with which the scheduler scopes a local workflow's ref.
_ID = re.compile(r"\w([\w .+-]{0,126}\w)?")
MAX_ID_BYTES = 200


@dataclass(frozen=True, slots=True)
class Catalog:
    # The valid ones by ref, disabled and unscheduled ones too.
    workflows: Mapping[str, Workflow]
    problems: Sequence[Problem]
    # A message by ref, or by path for a workflows file that cannot be read at all.
    invalid: Mapping[str, str]
    frames: Sequence[Frame] = ()
    # For each key of `invalid`, as much of its `fixed_labels` as can be read.
    invalid_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The path that each file has, by its canonical path.
    paths: Mapping[str, str] = field(default_factory=dict)
    # The refs that a workflow had before, for those that name any. Invalid ones count too.
    renamed_from: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For the next build: the files as they were read, and what each workflows file gave.
    documents: Mapping[str, Document] = field(default_factory=dict, compare=False, repr=False)
    parts: Mapping[str, "Catalog"] = field(default_factory=dict, compare=False, repr=False)
    rules: Rules = field(default_factory=Rules, compare=False, repr=False)
    # With teams, what each team's folder gave.
    scopes: Mapping[str, "Catalog"] = field(default_factory=dict, compare=False, repr=False)

    def as_written(self, ref: str) -> str:
        """With the path that its file has, for a person to open."""
        path, separator, key = ref.partition("#")
        return self.paths.get(path, path) + separator + key

    def find(self, name: str) -> Workflow:
        """By its ref, with or without `@frames/`, or by an id that only one workflow has."""
        refs = [*self.workflows, *self.invalid]
        candidates = matching_refs(name, refs)
        if len(candidates) > 1:
            raise UsageError(f'several workflows have the id "{name}"; name one: {", ".join(candidates[:10])}')
        for ref in candidates:
            if ref in self.invalid:
                raise NoemataError(self.invalid[ref])
            return self.workflows[ref]
        known = refs if "#" in name else [ref.rpartition("#")[2] for ref in refs]
        unread = [] if "#" in name else [message for ref, message in self.invalid.items() if "#" not in ref]
        if unread:
            others = f"the files that can be read do not have {name}{did_you_mean(name, known)}"
            raise NoemataError("\n".join([*error_lines(unread), others]))
        raise UsageError(f"there is no workflow {name}{did_you_mean(name, known)}")


def matching_refs(name: str, refs: Iterable[str]) -> list[str]:
    """Those that a ref, a ref without `@frames/`, or an id alone stands for. A ref also matches its file's path."""
    path, separator, key = unicodedata.normalize("NFC", name).rpartition("#")
    if not separator:
        return [ref for ref in refs if ref.endswith(f"#{key}")]
    path = canonical(shared_path(rooted(path.removeprefix("./"), "")))
    return [ref for ref in refs if ref in (path, f"{path}#{key}")]


@counting_copies()
def build_catalog(files: Mapping[str, bytes], earlier: Catalog | None = None, home: str = "") -> Catalog:
    """Never raises: whatever is wrong with one workflow leaves the others as they are.

    `earlier` only saves work: a workflow whose file, frames and templates are unchanged is taken from it.
    `home` is a team's folder, and the files outside it are then only there to be used.
    """
    documents = read_documents(files, earlier.documents if earlier else None)
    frames, templates = Frames(documents, home), Templates(documents, home)
    valid_frames, problems = frames.resolve_all()
    problems += templates.problems
    problems += access_problems(files)
    rules = build_rules(files, earlier.rules if earlier else None, home=home)
    unchanged = _unchanged(documents, earlier) if earlier and earlier.rules is rules else {}
    parts = {
        path: unchanged.get(path) or _read_workflows(path, document, frames, templates, rules.recordings, home)
        for path, document in documents.items()
        if path.endswith(WORKFLOWS)
    }
    givers: list[Catalog | Rules] = [*parts.values(), rules]
    problems += (problem for part in givers for problem in part.problems)
    return Catalog(
        {ref: workflow for part in givers for ref, workflow in part.workflows.items()},
        [located(problem, files) for problem in problems if shared_path(problem.path).startswith(home)],
        {ref: message for part in givers for ref, message in part.invalid.items()},
        valid_frames,
        {ref: labels for part in givers for ref, labels in part.invalid_labels.items()},
        {name: document.path for name, document in documents.items()},
        {ref: former for part in parts.values() for ref, former in part.renamed_from.items()},
        documents,
        # What is left of the budget for large copies depends on every file.
        {} if has_large_copies() else parts,
        rules,
    )


def _unchanged(documents: Mapping[str, Document], earlier: Catalog) -> dict[str, Catalog]:
    before = earlier.documents
    changed = {path for path in documents.keys() | before.keys() if documents.get(path) is not before.get(path)}
    if not all(path.endswith(WORKFLOWS) for path in changed):
        return {}
    return {path: part for path, part in earlier.parts.items() if path not in changed}


def _read_workflows(
    path: str, document: Document, frames: Frames, templates: Templates, recordings: Recordings, home: str
) -> Catalog:
    if document.problems:
        return Catalog({}, document.problems, {path: str(InvalidError(document.problems))}, invalid_labels={path: {}})
    workflows: dict[str, Workflow] = {}
    problems: list[Problem] = []
    refused: dict[str, str] = {}
    refused_labels: dict[str, Mapping[str, str]] = {}
    renamed: dict[str, Sequence[str]] = {}
    for key in sorted(document.content):
        ref = f"{path}#{key}"
        entry = _Entry(document, key, frames, templates, recordings)
        try:
            workflows[ref] = entry.resolve()
        except Exception as error:  # Even a fault of this program's own must stop only the one workflow.
            found = error if isinstance(error, InvalidError) else invalid(document.path, key, describe(error))
            found = document.located(found)
            problems += (replace(problem, ref=ref) for problem in found.problems)
            refused[ref], refused_labels[ref] = str(found), entry.labels()
        if former := old_refs(entry.expanded, ref, home):
            renamed[ref] = former
    return Catalog(workflows, problems, refused, invalid_labels=refused_labels, renamed_from=renamed)


class _Entry:
    """One definition on its way to being a workflow."""

    def __init__(
        self, document: Document, key: str, frames: Frames, templates: Templates, recordings: Recordings
    ) -> None:
        self._recordings = recordings
        self._document, self._key, self._frames, self._templates = document, key, frames, templates
        self._path = document.source_of(key)
        self._written = document.content[key]
        self._expansion: Expansion | None = None

    @property
    def _folder(self) -> str:
        return self._document.path.rpartition("/")[0]

    @property
    def expanded(self) -> Any:
        return self._expansion.definition if self._expansion else self._written

    def labels(self) -> Mapping[str, str]:
        return fixed_labels(*self._templates.steps_of(self._written, self._folder))

    def resolve(self) -> Workflow:
        if not _ID.fullmatch(self._key):
            raise self._invalid("", "an id is up to 128 letters, digits and _, with spaces and . + - only between")
        if len(self._key.encode()) > MAX_ID_BYTES:
            raise self._invalid("", f"an id is at most {MAX_ID_BYTES} bytes in UTF-8, because it names a folder")
        if self._key == "groups" and isinstance(self._written, list):
            raise self._invalid("", "this looks like a Prometheus rule file; end its name in .rules.yaml")
        if not isinstance(self._written, dict):
            raise self._invalid("", "write an object, in { }; this file maps ids to definitions")
        if "use" in self._written:
            self._expansion = self._templates.expand(self._written, self._path, self._key, self._folder)
        try:
            return self._workflow()
        except InvalidError as error:
            raise InvalidError(map(self._traced, error.problems)) from None

    def _workflow(self) -> Workflow:
        written = self.expanded
        problems = [
            Problem(self._path, f"{self._key}.{name}", "this field is required")
            for name in ("schedule", "execute")
            if name not in written or (name == "execute" and written[name] is None)
        ]
        if problems and is_yaml(self._path) and self._key.startswith(("x-", "_")):
            raise self._invalid("", "this is not a whole workflow; if it only holds anchors, start its name with a dot")
        if "with" in written:
            problems.append(Problem(self._path, f"{self._key}.with", 'arguments go only with "use"'))
        try:
            definition = parse_model(Definition, written, self._path, (self._key,))
        except InvalidError as error:
            problems = [*error.problems, *problems]
        if problems:
            raise InvalidError(problems)
        match = self._match()
        plan = self._plan(definition, written, match, {})
        frame = plan.frame
        if frame and frame.missing and definition.schedule:
            name = frame.missing[0]
            raise self._invalid(
                "schedule",
                f'nothing gives a value for the param "{name}" of {frame.path}; move the workflow to a concrete route, '
                f'or beside a frame with no params and use "group_by": "{name}"',
            )
        fixed = match.params if match else {}
        params = {name: value for name, value in frame.params.items() if name not in fixed} if frame else {}
        local = self._key in self._document.overrides or any(part and part.local for part in (self._expansion, frame))
        template = self._expansion.ref.partition("#")[0] if self._expansion else None
        return Workflow(
            ref=f"{canonical(self._document.path)}#{self._key}",
            path=self._path,
            title=definition.title or self._key,
            name=definition.name or self._key,
            description=definition.description,
            enabled=definition.enabled,
            version=definition.version,
            local=local,
            schedule=definition.schedule.build() if definition.schedule else None,
            timeout=definition.timeout,
            limits=definition.limits,
            definition=self._written,
            fixed_labels=self.labels(),
            scan_key=_scan_key(plan, definition),
            params=params,
            plan=plan,
            replan=(lambda given: self._plan(definition, written, match, given)) if params else None,
            uses=_uses(frame.path, frame.parents, template) if frame else _uses(None, (), template),
        )

    def _match(self) -> Match | None:
        stem = self._expansion.stem if self._expansion else canonical(self._document.path).removesuffix(WORKFLOWS)
        try:
            return self._frames.routes.borrowed_by(stem)
        except AmbiguousRouteError as error:
            raise self._invalid("", str(error)) from None

    @counting_copies()
    def _plan(
        self, definition: Definition, written: Mapping[str, Any], match: Match | None, given: Mapping[str, str]
    ) -> Plan:
        frame: Frame | None = None
        if match:
            try:
                resolve = self._frames.resolve_once if given else self._frames.resolve
                frame = resolve(match.path, {**given, **match.params})
            except InvalidError as error:
                raise self._invalid("", f"its frame is invalid: {error.problems[0]}") from None
        arguments = self._expansion.arguments if self._expansion else {}
        listed = isinstance(written["execute"], list)
        planner = Planner(frame, arguments, self._path, f"{self._key}.execute", listed, self._recordings)
        plan = planner.plan(definition.execute or [])
        if frame and frame.cycle:
            for cycle in filter(None, (cycle_in(_scalars_of(step)) for step in plan.steps)):
                raise self._invalid("", f"its frame is invalid: {Problem(frame.path, 'view.with', cycle)}")
        return plan

    def _invalid(self, field: str, message: str) -> InvalidError:
        return invalid(self._path, f"{self._key}.{field}".rstrip("."), message)

    def _traced(self, problem: Problem) -> Problem:
        """Points to the template for a field that the definition itself does not have."""
        field = re.split(r"[.\[]", problem.field.removeprefix(self._key).lstrip("."))[0]
        if self._expansion and field and field not in self._written:
            return replace(problem, message=f"{problem.message} (from the template {self._expansion.ref})")
        return problem


@lru_cache(maxsize=4096)
def _uses(frame: str | None, parents: tuple[str, ...], template: str | None) -> tuple[str, ...]:
    """A file's workflows mostly use the same, and then hold one tuple between them."""
    return tuple(filter(None, (frame, *parents, template)))


def _scalars_of(step: PlannedStep) -> Mapping[str, Snippet]:
    if isinstance(step, DetectorStep):
        return step.detector.scan.scalars
    if not (isinstance(step, QueryStep) and (view := step.view)):
        return {}
    if step.query.selects_all:
        return view.scalars
    return view.scalars_in([step.query, *view.filters, *filter(None, [view.timestamp])])


def _scan_key(plan: Plan, definition: Definition) -> str | None:
    """Other detectors read many rows for each group, so that one answer for all would be too large."""
    step = plan.steps[0]
    if not (isinstance(step, DetectorStep) and isinstance(step.detector, Threshold | BurnRate)):
        return None
    shared, limits = step.detector.scan.share_key, definition.limits
    return fingerprint(shared, limits.model_dump()) if shared and limits else shared
