"""Resolves a frame, through those that it extends, into a view for each of its tables."""

import asyncio
import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from noemata.detectors.fields import Binder, FieldError
from noemata.sql.hiding import as_columns
from noemata.sql.parameters import NOT_GIVEN, typed_literal
from noemata.sql.quoting import identifier
from noemata.sql.snippets import Snippet, expression
from noemata.sql.tokens import SqlError
from noemata.sql.view import View, source_column
from noemata.support.copies import counting_copies
from noemata.support.jsonfile import did_you_mean
from noemata.workspace.documents import Document
from noemata.workspace.frame_model import FrameFile, Layer, Param, Parent, Table
from noemata.workspace.names import FRAME
from noemata.workspace.problems import InvalidError, Problem, invalid, parse_model
from noemata.workspace.routes import AmbiguousRouteError, Routes, meanings, param_of, route_of
from noemata.workspace.scalar_cycles import cycle_in

MAX_FRAME_DEPTH = 32


@dataclass(slots=True)
class TimeCheck:
    """A frame's views as ClickHouse last showed them to be right. All of the frame's workflows share it."""

    views: dict[str | None, View] = field(default_factory=dict)
    # On the event loop's clock.
    at: float = -math.inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(slots=True)
class Frame:
    path: str
    # By `as` name, the default first. A lone table may have none.
    views: dict[str | None, View] = field(default_factory=dict)
    # The params that are left for this frame's user to give, its parents' among them. None marks one with no value.
    params: dict[str, Any] = field(default_factory=dict)
    local: bool = False
    depth: int = 1
    # The paths of the frames that it extends.
    parents: tuple[str, ...] = ()
    # About scalars that use each other. It makes invalid only the workflows that use one of them.
    cycle: str | None = None
    # Set when a timestamp uses a scalar, which may hide a column.
    time_check: TimeCheck | None = field(default=None, compare=False, repr=False)

    @property
    def bindings(self) -> dict[str, Any]:
        return {name: NOT_GIVEN if value is None else value for name, value in self.params.items()}

    @property
    def missing(self) -> list[str]:
        return sorted(name for name, value in self.params.items() if value is None)


class Frames:
    def __init__(self, documents: Mapping[str, Document], home: str = "") -> None:
        self._home = home
        self._documents = {document.path: document for name, document in documents.items() if name.endswith(FRAME)}
        self.routes = Routes(self._documents)
        self._models: dict[str, FrameFile] = {}
        self._resolved: dict[tuple[str, bytes], Frame | InvalidError] = {}

    def resolve_all(self) -> tuple[list[Frame], list[Problem]]:
        """Every frame in its folder, whether or not a workflow borrows it."""
        frames: list[Frame] = []
        problems: list[Problem] = []
        for path in (path for path in self._documents if path.startswith(self._home)):
            try:
                frame = self.resolve(path, {})
            except InvalidError as error:
                problems += error.problems
                continue
            if frame.cycle:
                problems.append(Problem(self._documents[path].source_of("view"), "view.with", frame.cycle))
            else:
                frames.append(frame)
        return frames, list(dict.fromkeys(problems))

    def resolve_once(self, path: str, given: Mapping[str, Any]) -> Frame:
        """For values that a run gives, which would otherwise be remembered without end."""
        scratch = copy(self)
        scratch._resolved = {}
        return scratch.resolve(path, given)

    def resolve(self, path: str, given: Mapping[str, Any], children: tuple[str, ...] = ()) -> Frame:
        key = path, msgspec.json.encode(given, order="sorted")
        if key not in self._resolved:
            try:
                self._resolved[key] = self._build(path, given, children)
            except _TooDeepError:
                # That is the fault of where the chain began, and not of this frame.
                raise
            except InvalidError as error:
                self._resolved[key] = self._documents[path].located(error)
        result = self._resolved[key]
        if isinstance(result, InvalidError):
            raise result.with_traceback(None)
        return result

    def _model(self, path: str) -> FrameFile:
        document = self._documents[path]
        if document.problems:
            raise InvalidError(document.problems)
        if path not in self._models:
            try:
                self._models[path] = parse_model(FrameFile, document.content, path)
            except InvalidError as error:
                raise InvalidError(
                    replace(problem, path=document.source_of(problem.field.partition(".")[0]))
                    for problem in error.problems
                ) from None
        return self._models[path]

    @counting_copies()
    def _build(self, path: str, given: Mapping[str, Any], children: tuple[str, ...]) -> Frame:
        model = self._model(path)
        own = {name: given.get(name, param.default) for name, param in model.params.items()}
        frame = Frame(path, local=bool(self._documents[path].overrides))
        if model.view is None:
            return frame
        given = {**given, **{name: value for name, value in own.items() if value is not None}}
        try:
            for index, table in enumerate(model.view.tables):
                at = f"view.tables[{index}]"
                inherited = {}
                if table.source.frame:
                    inherited = self._inherit(frame, table, table.source.frame, at, given, children)
                frame.params |= own
                binder = Binder(frame.bindings)
                for name, view in (inherited or {table.name: _source(table, at, binder)}).items():
                    frame.views[name] = _extended(view, model, table, at, binder)
        except FieldError as error:
            raise invalid(path, error.field, str(error)) from None
        except SqlError as error:
            raise invalid(path, "view", str(error)) from None
        if model.settings.max_staleness and not any(view.timestamp for view in frame.views.values()):
            raise invalid(path, "settings.max_staleness", 'it needs a table that has a "timestamp"')
        for name in filter(None, map(param_of, route_of(path))):
            if name not in frame.params:
                raise invalid(path, "params", f'the route has {{{name}}}, so declare "{name}" here, with its type')
        frame.time_check = TimeCheck() if any(map(_is_timed_by_a_scalar, frame.views.values())) else None
        frame.cycle = next(filter(None, (cycle_in(view.scalars) for view in frame.views.values())), None)
        return frame

    def _inherit(
        self, frame: Frame, table: Table, source: Parent, at: str, given: Mapping[str, Any], children: tuple[str, ...]
    ) -> dict[str | None, View]:
        at, chain = f"{at}.from.frame", (*children, frame.path)
        *nearer, name = meanings(source.name, frame.path.rpartition("/")[0], self._home)
        try:
            # A team's frame may extend the platform's of the same name.
            own = (found for found in map(self.routes.named, nearer) if found and found.path.startswith(self._home))
            match = next((found for found in own if found.path != frame.path), None) or self.routes.named(name)
        except AmbiguousRouteError as error:
            raise FieldError(at, str(error)) from None
        if match is None:
            known = ("/".join(route_of(path)) for path in self._documents)
            raise FieldError(at, f"there is no frame {name}{did_you_mean(name, known)}")
        if match.path in chain:
            cycle = " > ".join((*chain[chain.index(match.path) :], match.path))
            raise FieldError(at, f"frames extend each other in a cycle: {cycle}")
        fixed = {**match.params, **source.params}
        parent = self.resolve(match.path, {**given, **fixed}, chain) if len(chain) < MAX_FRAME_DEPTH else None
        if parent is None or len(chain) + parent.depth > MAX_FRAME_DEPTH:
            message = f"frames extend each other deeper than the limit of {MAX_FRAME_DEPTH}"
            raise _TooDeepError([Problem(chain[0], "view.tables", message)])
        for unknown in sorted(source.params.keys() - parent.params.keys()):
            raise FieldError(
                f"{at}.params.{unknown}", f"{name} has no such param{did_you_mean(unknown, parent.params)}"
            )
        frame.params |= {name: value for name, value in parent.params.items() if name not in fixed or value is None}
        frame.local |= parent.local
        frame.parents = tuple(dict.fromkeys((*frame.parents, parent.path, *parent.parents)))
        frame.depth = max(frame.depth, parent.depth + 1)
        if not parent.views:
            raise FieldError(at, f'{parent.path} has no "view"')
        if table.name is None and source.table is None:
            return parent.views
        if source.table is not None and source.table not in parent.views:
            raise FieldError(f"{at}.table", f'{name} has no table "{source.table}"')
        return {table.name: parent.views.get(source.table or table.name) or next(iter(parent.views.values()))}


class _TooDeepError(InvalidError):
    pass


def _source(table: Table, at: str, binder: Binder) -> View:
    if table.source.sql:
        query = binder.query(f"{at}.from.sql", table.source.sql, table.source.parameters)
        return View(Snippet(f"(\n{query.text}\n)", query.names))
    return View(Snippet(".".join(map(identifier, str(table.source.table).split(".", 1)))))


def _extended(view: View, model: FrameFile, table: Table, at: str, binder: Binder) -> View:
    assert model.view is not None
    filters, scalars, auto_scope = view.filters, view.scalars, view.auto_scope
    layers: list[tuple[str, Layer]] = [("view", model.view), (at, table)]
    for where, layer in layers:
        filters += binder.filters(f"{where}.where", layer.where)
        if layer.scalars:
            added = {name: binder.expression(f"{where}.with.{name}", sql) for name, sql in layer.scalars.items()}
            scalars = {**scalars, **added}
        auto_scope = auto_scope if layer.disable_auto_scope is None else not layer.disable_auto_scope
    for name, param in sorted(model.params.items()):
        if param.filter:
            filters += (_param_filter(name, param, binder.params[name], scalars),)
    # What the parent's timestamp took for a column stays one.
    timestamp = view.timestamp and as_columns(view.timestamp, scalars.keys() - view.scalars.keys(), scalars)
    if table.timestamp and ("(" in table.timestamp or "::" in table.timestamp):
        timestamp = expression(f"({binder.expression(f'{at}.timestamp', table.timestamp).text})")
    elif table.timestamp:
        timestamp = _column_or_scalar(table.timestamp, scalars)
    timestamp = timestamp and as_columns(
        timestamp, [name for name in scalars if not _stands_in(name, scalars)], scalars
    )
    staleness = model.settings.max_staleness or view.max_staleness
    timerange = model.settings.default_timerange or view.default_timerange
    return View(view.source, timestamp, auto_scope, filters, scalars, timerange, staleness)


def _is_timed_by_a_scalar(view: View) -> bool:
    return view.timestamp is not None and as_columns(view.timestamp, view.scalars, view.scalars) != view.timestamp


def _column_or_scalar(name: str, scalars: Mapping[str, Snippet]) -> Snippet:
    return expression(identifier(name)) if _stands_in(name, scalars) else source_column(name)


def _stands_in(name: str, scalars: Mapping[str, Snippet]) -> bool:
    """An aggregate, or a scalar made from the column of its own name such as a rounded Timestamp, is no row's time."""
    return name in scalars and name not in scalars[name].names and not scalars[name].aggregates


def _param_filter(name: str, param: Param, value: Any, scalars: Mapping[str, Snippet]) -> Snippet:
    column = param.column or name
    operand = identifier(column) if column in scalars else source_column(column).text
    try:
        return expression(f"{operand} = {typed_literal(value, param.type)}")
    except SqlError as error:
        raise FieldError(f"params.{name}", str(error)) from None
