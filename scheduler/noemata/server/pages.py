"""The pages. They work without scripts, which only load the chart and keep a page fresh."""

import asyncio
import hmac
import re
from collections.abc import Awaitable
from http import HTTPStatus
from importlib import resources
from typing import TypeVar
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.typedefs import Handler

from noemata.evaluation.chart import Bound, Series, draw_chart
from noemata.server import documents
from noemata.server.guards import COOKIE, VISITOR, body_of, in_time, visitor_with
from noemata.server.refusals import Model, RequestError, parsed
from noemata.server.rendering import link, render
from noemata.server.site import SITE
from noemata.server.viewer import Viewer
from noemata.support import times
from noemata.support.errors import NoemataError

Part = TypeVar("Part")

RUNS_SHOWN = 15
_ASSETS = {"style.css": "text/css", "script.js": "text/javascript", "icon.svg": "image/svg+xml"}
# Where a login may lead, which is never another site.
_OWN_PAGE = r"(workflow|chart|state)?(\?[!-~]*)?"


def routes() -> list[web.RouteDef]:
    return [
        web.get("/", _overview),
        web.get("/workflow", _workflow),
        web.get("/chart", _chart),
        web.get("/state", _state),
        web.post("/run", _run),
        web.get("/login", _login_form),
        web.post("/login", _log_in),
        web.post("/logout", _log_out),
        *(web.get(f"/{name}", _asset(name, kind)) for name, kind in _ASSETS.items()),
    ]


def error_response(request: web.Request, error: RequestError) -> web.Response:
    if error.status == 401:
        return _redirect(link("login", next=request.raw_path.removeprefix("/") if request.method == "GET" else None))
    heading = HTTPStatus(error.status).phrase
    return render(request, "error.html", status=error.status, heading=heading, message=str(error))


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


def _asset(name: str, kind: str) -> Handler:
    content = (resources.files("noemata.server") / "static" / name).read_bytes()

    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=content, content_type=kind, charset="utf-8", headers={"Cache-Control": "max-age=300"})

    return handle


async def _viewer(request: web.Request) -> Viewer:
    return Viewer(request.app[SITE], await visitor_with(request, request.cookies.get(COOKIE)))


def _asked(model: type[Model], request: web.Request, **defaults: object) -> Model:
    """A form sends its empty fields too, and chat tools add keys of their own to a link."""
    names = {field.alias or name for name, field in model.model_fields.items()}
    return parsed(model, defaults | {name: value for name, value in request.query.items() if value and name in names})


async def _form(request: web.Request) -> dict[str, str]:
    return dict(parse_qsl((await body_of(request)).decode(errors="replace"), keep_blank_values=True))


async def _own_form(request: web.Request) -> dict[str, str]:
    form = await _form(request)
    if not hmac.compare_digest(form.pop("form_token", "").encode(), request[VISITOR].form_token.encode()):
        raise RequestError(403, "This form is from another login. Load the page again.")
    return form


async def _part(reading: Awaitable[Part]) -> Part | str:
    """A part of a page that cannot be read gives its cause, and the rest is still shown."""
    try:
        async with in_time():
            return await reading
    except (NoemataError, TimeoutError) as error:
        return str(error) or "ClickHouse did not answer in time."


async def _overview(request: web.Request) -> web.Response:
    viewer, query = await _viewer(request), _asked(documents.ListQuery, request)
    async with in_time():
        listing = await viewer.workflows(query)
    return render(request, "overview.html", query=query, listing=listing)


async def _workflow(request: web.Request) -> web.Response:
    viewer = await _viewer(request)
    runs_query, alerts_query = (
        _asked(documents.RunsQuery, request, limit=RUNS_SHOWN),
        _asked(documents.AlertsQuery, request),
    )
    async with in_time():
        workflow = await viewer.workflow(alerts_query)
    runs, alerts = await asyncio.gather(_part(viewer.runs(runs_query)), _part(viewer.alerts(alerts_query)))
    return render(
        request,
        "workflow.html",
        workflow=workflow,
        runs=runs,
        alerts=alerts,
        query=alerts_query,
        at=runs_query.at,
        since=request.query.get("from"),
    )


async def _chart(request: web.Request) -> web.Response:
    viewer, query = await _viewer(request), _asked(documents.ReplayQuery, request)
    async with in_time():
        replay = await viewer.replay(query)
    series = [Series(each.label, each.points, each.firing) for each in replay.series]
    bounds = [Bound(each.label, each.value) for each in replay.bounds]
    chart = await asyncio.to_thread(draw_chart, series, bounds, start=replay.start, end=replay.end, title=query.ref)
    return render(request, "chart.html", ref=query.ref, replay=replay, chart=chart)


async def _state(request: web.Request) -> web.Response:
    viewer, query = await _viewer(request), _asked(documents.RefQuery, request)
    async with in_time():
        state = await viewer.state(query)
    return await asyncio.to_thread(render, request, "state.html", ref=query.ref, state=state.state)


async def _run(request: web.Request) -> web.Response:
    viewer, query = await _viewer(request), _asked(documents.RefQuery, request)
    params = {name.removeprefix("param."): value for name, value in (await _own_form(request)).items() if value}
    return render(request, "run.html", result=await viewer.trigger(query.ref, params))


async def _login_form(request: web.Request) -> web.Response:
    if not request.app[SITE].has_users:
        return _redirect(link(""))
    return render(request, "login.html", next=request.query.get("next"), username="", error=None)


async def _log_in(request: web.Request) -> web.Response:
    site, form, following = request.app[SITE], await _form(request), request.query.get("next", "")
    if not site.has_users:
        return _redirect(link(""))
    credentials = documents.Credentials(username=form.get("username", ""), password=form.get("password", ""))
    try:
        async with in_time():
            login = await site.log_in(credentials, request)
    except RequestError as error:
        context = {"next": following, "username": credentials.username, "error": str(error)}
        response = render(request, "login.html", status=error.status, **context)
        response.headers.update(error.headers)
        return response
    response = _redirect(link(following if re.fullmatch(_OWN_PAGE, following) else ""))
    server = site.config.server
    over_tls = (server.public_url or "").startswith("https:") or request.headers.get("X-Forwarded-Proto") == "https"
    lifetime = server.session_duration // times.SECOND
    # Lax, so that the link in an alert opens its page without a new login.
    response.set_cookie(COOKIE, login.token, max_age=lifetime, httponly=True, samesite="Lax", secure=over_tls)
    return response


async def _log_out(request: web.Request) -> web.Response:
    await _viewer(request)
    await _own_form(request)
    if token := request[VISITOR].token:
        async with in_time():
            await request.app[SITE].sessions.close(token)
    response = _redirect(link("login"))
    response.del_cookie(COOKIE)
    return response
