"""The deployment as one visitor may see it. Every answer about a workflow passes its folder's access rules here."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import get_args

from noemata.alerts.events import Event, Kind
from noemata.alerts.transitions import ONE_OFF
from noemata.config import Config
from noemata.config.fields import revealed
from noemata.evaluation.measures import Measures
from noemata.evaluation.ordering import latest_first, searched_text
from noemata.evaluation.state import describe_state
from noemata.scheduling.operations import NotRunnableError, UnknownWorkflowError, WorkflowStatus
from noemata.scheduling.run import RunResult
from noemata.scheduling.trigger import BusyError
from noemata.server import documents
from noemata.server.documents import MAX_PAGE
from noemata.server.overview import Found, by_show, search, with_alerts
from noemata.server.params import check_params
from noemata.server.refusals import RequestError
from noemata.server.replays import Replay, schedule_in_words, sql_of
from noemata.server.site import Site, Visitor
from noemata.state.refs import split_ref, split_scope
from noemata.support import times
from noemata.support.errors import NoemataError, UsageError
from noemata.workspace.access import AccessRules, Rights
from noemata.workspace.names import is_local

log = logging.getLogger(__name__)

FIRST_ALERTS = 5
# An event that opens no alert keeps its workflow out of `quiet` for this long. The worst of the latest few are shown.
RECENT, RECENT_EVENTS = times.HOUR, 50
SEARCHED_EVENTS = 10_000


class Viewer:
    def __init__(self, site: Site, visitor: Visitor) -> None:
        self._site = site
        self._operations = site.operations
        self._user = visitor.user
        self._ranking = site.config.workflows.ranking

    async def workflows(self, query: documents.ListQuery) -> documents.Workflows:
        statuses = await self._operations.statuses()
        revision, rights_to = await self._rights()
        readable = [status for status in statuses if rights_to(status.ref).read]
        recent, recent_error, now = {}, None, times.now()
        try:
            recent = await self._site.history.latest_events(None, ONE_OFF, now - RECENT, now, RECENT_EVENTS)
        except NoemataError as error:
            recent_error = str(error)
        latest = {ref: events for ref, (_, events) in recent.items()}
        lists = by_show(await search(query.search, readable, self._site.open_alerts, latest), self._ranking)
        summaries = []
        for found in lists[query.show][query.offset : query.offset + query.limit]:
            summaries.append(summary := self._summary(found, rights_to(found.status.ref)))
            if found.recent:
                worst = sorted(found.recent, key=lambda event: -self._ranking.rank(event.severity))
                summary.recent_events = self._events(found.status, worst[:FIRST_ALERTS])
                summary.recent_total = recent[found.status.ref][0]
        return documents.Workflows(
            recent_error=recent_error,
            revision=revision,
            counts={show: len(listed) for show, listed in lists.items()},
            hidden=len(statuses) - len(readable),
            workflows=summaries,
        )

    async def workflow(self, query: documents.RefQuery) -> documents.WorkflowDetail:
        status, rights = await self._readable(query.ref)
        workflow = status.workflow
        return documents.WorkflowDetail(
            **dict(self._summary(await with_alerts(status, self._site.open_alerts), rights)),
            path=workflow.path if workflow else None,
            definition=dict(workflow.definition) if workflow else None,
            description=workflow.description if workflow else None,
            params=dict(workflow.params) if workflow else {},
            sql=sql_of(workflow, self._site.config.metrics) if workflow else [],
        )

    async def renamed_to(self, ref: str) -> str | None:
        """Alerts that were open before a rename link to the old ref."""
        listing = await self._operations.listing()
        if ref in listing.workflows or ref in listing.invalid or ref not in listing.successors:
            return None
        _, rights_to = await self._rights()
        return next((heir for heir in listing.successors[ref] if rights_to(heir).read), None)

    async def alerts(self, query: documents.AlertsQuery) -> documents.Alerts:
        status, words = (await self._readable(query.ref))[0], query.search.casefold().split()
        alerts = await self._site.open_alerts.of(status, words)
        page = alerts[query.offset : query.offset + query.limit]
        return documents.Alerts(total=len(alerts), alerts=self._events(status, page))

    async def events(self, query: documents.EventsQuery) -> documents.Events:
        status, _ = await self._readable(query.ref)
        until = times.now() if query.at is None else query.at
        words = query.search.casefold().split()
        # More than are shown, since history gives those of one window in no useful order.
        most = SEARCHED_EVENTS if words else MAX_PAGE
        found = await self._site.history.latest_events(query.ref, get_args(Kind), 0, until, most)
        total, events = found.get(query.ref, (0, []))
        matching = (event for event in events if all(word in searched_text(event) for word in words))
        ordered = await asyncio.to_thread(latest_first, matching, _measures(status), self._ranking)
        return documents.Events(
            total=len(ordered) if words else total,
            unsearched=total - len(events) if words else 0,
            events=self._events(status, ordered[: query.limit]),
        )

    async def state(self, query: documents.RefQuery) -> documents.State:
        state = await self._operations.state((await self._readable(query.ref))[0])
        return documents.State(state=await asyncio.to_thread(describe_state, state) if state else None)

    async def runs(self, query: documents.RunsQuery) -> documents.Runs:
        await self._readable(query.ref)
        runs = await self._site.history.recent(query.ref, around=query.at, limit=query.limit)
        return documents.Runs(runs=[documents.Run.model_validate(run) for run in runs])

    async def replay(self, query: documents.ReplayQuery) -> documents.Replay:
        return (await self.what_happened(query)).document()

    async def what_happened(self, query: documents.ReplayQuery) -> Replay:
        status, _ = await self._readable(query.ref)
        if status.workflow is None:
            raise RequestError(409, "An invalid workflow cannot be replayed.")
        alerts = await self._operations.open_alerts(status)
        return await self._site.replays.of(query, await self._operations.listing(), alerts)

    async def trigger(self, ref: str, params: Mapping[str, str], key: str | None) -> documents.RunResult:
        """A key that has been used gives the result of its run, whatever has become of the workflow since."""
        status, rights = await self._readable(ref)
        if not rights.trigger:
            raise RequestError(403, 'You may not run this workflow. An access file must list you under "trigger".')
        try:
            if key and (earlier := await self._operations.result(ref, key)):
                return self._result(status, earlier)
            if status.workflow:
                await check_params(status.workflow, params, self._site.queries)
            asked = {"workflow": ref, "user": self._user, "params": sorted(params) or None}
            log.info("workflow.triggered", extra=asked)
            return self._result(status, await self._operations.trigger(ref, params or None, user=self._user, key=key))
        except (NotRunnableError, BusyError, UnknownWorkflowError) as error:
            raise RequestError(409, str(error)) from None

    async def result(self, ref: str, key: str) -> documents.RunResult:
        status, _ = await self._readable(ref)
        if result := await self._operations.result(ref, key):
            return self._result(status, result)
        raise RequestError(404, "The result of a run is kept for a day. The workflow's page lists older runs.")

    async def _rights(self) -> tuple[str | None, Callable[[str], Rights]]:
        """The current revision, and this visitor's rights to any ref."""
        listing = await self._operations.listing()
        published, drafted = await self._site.published_rules(listing), await self._site.drafted_rules(listing)

        homes = _folders_of(self._user, self._site.config)

        @cache
        def in_folder(rules: AccessRules, folder: str) -> Rights:
            # A replay runs as the workflow's team, and would show this user rows that it has no grant on.
            if homes and not f"{folder}/".startswith(homes):
                return Rights(read=False, trigger=False)
            return rules.rights(self._user, folder)

        def rights_to(ref: str) -> Rights:
            path = split_ref(ref)[0]
            workflow = listing.workflows.get(ref)
            local = workflow.local if workflow else is_local(path) or split_scope(ref)[1] is not None
            rights = in_folder(drafted if local else published, path.rpartition("/")[0])
            # Its rules may have gone with it, in a revision that is newer than what the caller read.
            return (
                rights
                if workflow or ref in listing.invalid or path in listing.invalid
                else Rights(read=False, trigger=False)
            )

        return listing.revision.id if listing.revision else None, rights_to

    async def _readable(self, ref: str) -> tuple[WorkflowStatus, Rights]:
        try:
            status = await self._operations.status(ref)
        except UnknownWorkflowError:
            # Its own message suggests a ref, which may be in a folder that this visitor may not read.
            hint = "" if "#" in ref else " In a URL, the # of a ref is written %23."
            raise RequestError(404, f"There is no workflow {ref}.{hint}") from None
        rights = (await self._rights())[1](ref)
        if not rights.read:
            raise RequestError(403, "You may not read this folder. Its access file does not list you, or is invalid.")
        return status, rights

    def _summary(self, found: Found, rights: Rights) -> documents.Workflow:
        status, record, workflow = found.status, found.status.record, found.status.workflow
        return documents.Workflow(
            ref=status.ref,
            title=_title(status),
            health=status.health,
            error=status.problem or record.error,
            schedule=schedule_in_words(workflow.schedule) if workflow else None,
            running=record.token is not None,
            firing=0 if record.reset else record.firing,
            alerts=self._events(status, found.alerts[:FIRST_ALERTS]),
            matching=len(found.alerts),
            alerts_search=" ".join(found.words),
            alerts_error=found.alerts_error,
            last_occurrence=record.cursor,
            last_success=record.last_success,
            next_occurrence=status.next_occurrence,
            may_trigger=rights.trigger,
        )

    def _result(self, status: WorkflowStatus, result: RunResult) -> documents.RunResult:
        run = documents.Run.model_validate(result.record)
        return documents.RunResult(run=run, events=self._events(status, result.events[:MAX_PAGE]))

    def _events(self, status: WorkflowStatus, events: Sequence[Event]) -> list[documents.Event]:
        measures, shown = _measures(status), [documents.Event.model_validate(event) for event in events]
        for event, document in zip(events, shown, strict=True):
            document.value_text = None if event.value is None else measures.of(event).text(event.value)
            document.ranks_as = self._ranking.known(event.severity)
        return shown


def _folders_of(user: str | None, config: Config) -> tuple[str, ...]:
    """Those of the teams whose SQL runs as this user."""
    folders = []
    for team in config.teams if user != config.clickhouse.username else ():
        with suppress(UsageError):
            folders += [team.prefix] if revealed(team.username) == user else []
    return tuple(folders)


def _title(status: WorkflowStatus) -> str:
    return status.workflow.title if status.workflow else status.ref.rpartition("/")[2]


def _measures(status: WorkflowStatus) -> Measures:
    return Measures(status.workflow.plan if status.workflow else None)
