"""What the API takes and gives. The pages show the same documents, and the OpenAPI description is made from them."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)

from noemata.alerts.events import Kind, Reason
from noemata.evaluation.measures import Unit
from noemata.explaining.verdicts import Word
from noemata.scheduling.operations import Health
from noemata.support import times
from noemata.telemetry.runs import Outcome, Trigger
from noemata.workspace.names import canonical_ref

MAX_PAGE = 1000
Show = Literal["all", "firing", "unhealthy", "recent", "quiet", "disabled"]


def _read_time(text: str) -> times.Millis:
    # An offset's + becomes a space in a URL that is typed by hand.
    instant = times.parse_time(text.strip().replace(" ", "+") if "T" in text else text.strip(), relative_to=times.now())
    if not 0 <= instant <= times.now() + times.MAX_DURATION:
        raise ValueError(f"{text!r} is out of range")
    return instant


Instant = Annotated[
    times.Millis, PlainSerializer(times.format_time), WithJsonSchema({"type": "string", "format": "date-time"})
]
AskedTime = Annotated[
    times.Millis, BeforeValidator(_read_time), WithJsonSchema({"type": "string", "examples": ["-2h", "now"]})
]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Field(ge=0)]


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Document(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Credentials(Input):
    username: str
    """A ClickHouse user."""
    password: str = Field(default="", repr=False)


class ListQuery(Input):
    search: str = Field(default="", max_length=1000)
    """Words, in any case, that a workflow's ref, title, name and labels hold together with one of its alerts."""
    show: Show = "all"
    offset: Offset = 0
    limit: Limit = 100


class RefQuery(Input):
    ref: Annotated[str, AfterValidator(canonical_ref)]
    """Such as @frames/services/checks.workflows.json#errors. In a URL, its # is written %23."""


class ResultQuery(RefQuery):
    id: str | None = Field(default=None, pattern="^[0-9a-f]{32}$")


class AlertsQuery(RefQuery):
    search: str = ""
    """Words that the alert's group, labels, severity or summary must hold, in any case."""
    offset: Offset = 0
    limit: Limit = 100


class RunsQuery(RefQuery):
    at: AskedTime | None = None
    """Give the runs nearest to this time, in place of the latest. RFC 3339, or relative."""
    limit: Limit = 50


class EventsQuery(RefQuery):
    at: AskedTime | None = None
    """Give the last events up to this time, in place of the latest."""
    search: str = ""
    """Words that the event's group, labels, severity or summary must hold, in any case."""
    limit: Limit = 50


class ReplayQuery(RefQuery):
    start: AskedTime | None = Field(default=None, alias="from")
    """The first window's end. The default is `range` before the last."""
    end: AskedTime | None = Field(default=None, alias="to")
    """The last window's end. The default is the latest one, or a quarter of `range` after `at`."""
    at: AskedTime | None = None
    """The verdicts are those of the last window that ended by this time. The default is `to`."""
    length: times.Duration | None = Field(default=None, alias="range")
    """Such as 6h. The default is 60 occurrences."""
    search: str = ""
    """Words that a group, or one of its alerts, must hold."""


class RunRequest(Input):
    params: dict[str, str] = {}
    """Values for the params of the workflow's frame."""


class RunHeaders(Input):
    key: str | None = Field(default=None, alias="Idempotency-Key", min_length=1, max_length=255)
    """Any text that is new for each run. For a day, a request that repeats it gets the first one's result."""


class Error(Document):
    error: str


class Login(Document):
    token: str
    """Send it as `Authorization: Bearer TOKEN`."""
    user: str
    expires_at: Instant


class Event(Document):
    id: str
    workflow: str
    name: str
    title: str
    kind: Kind
    time: Instant
    severity: str
    group: dict[str, Any]
    since: Instant | None
    value: Any
    previous: Any
    reason: Reason | None
    summary: str | None
    labels: dict[str, str] = Field(validation_alias=AliasChoices("all_labels", "labels"))
    attributes: dict[str, str]
    samples: list[dict[str, Any]]
    value_text: str | None = None
    """The value with its unit, and with enough digits to tell it from its bound."""
    ranks_as: str = "warning"
    """The worst of `info`, `warning` and `critical` that is no worse than its severity."""


class Workflow(Document):
    ref: str
    """For a file that cannot be read at all, its path."""
    title: str
    health: Health
    """Whether it runs as it should. Firing is no ill health."""
    error: str | None
    """Why it is invalid or failing."""
    schedule: str | None
    """In words. Null when it runs only on request."""
    running: bool
    firing: int
    alerts: list[Event] = []
    """The first few open alerts that match the search, the worst first."""
    matching: int
    """How many of them match."""
    alerts_search: str
    """The `search` with which /workflow/alerts gives all of those."""
    alerts_error: str | None = None
    """Why the open alerts could not be read."""
    recent_events: list[Event] = []
    """In a list: the worst few `appeared`, `changed` and `record` events of the last hour."""
    recent_total: int = 0
    last_occurrence: Instant | None
    last_success: Instant | None
    next_occurrence: Instant | None
    may_trigger: bool
    """Whether the folder's access rules let this user run it."""


class Workflows(Document):
    revision: str | None
    counts: dict[Show, int]
    """Of the workflows that match the search, how many each value of `show` gives."""
    hidden: int
    """Workflows in folders that this user may not read."""
    recent_error: str | None = None
    """Why recent events could not be read."""
    workflows: list[Workflow]
    """Across all pages, those that fire come first, by their worst alert that matches, and then the unhealthy."""


class WorkflowDetail(Workflow):
    path: str | None
    """The file that defines it. A ref spells a YAML file's name with `.json`."""
    definition: dict[str, Any] | None
    description: str | None
    params: dict[str, Any]
    """The params that a run on request may be given, with their defaults. Null marks one that it must be given."""
    sql: list[str]
    """Each step's first query, as a run from empty state would send it now."""


class Alerts(Document):
    total: int
    alerts: list[Event]


class Events(Document):
    total: int
    """How many match the search."""
    unsearched: int
    """How many were too far back to be searched. A search covers the last 10,000."""
    events: list[Event]
    """The newest comes first."""


class State(Document):
    state: dict[str, Any] | None
    """The committed state, for reading by people: its shape may change. Null when it is empty."""


class Run(Document):
    run_id: str
    workflow: str
    revision: str | None
    instance: str | None = None
    trigger: Trigger
    occurrence: Instant
    window_start: Instant | None
    window_end: Instant
    started_at: Instant
    duration_seconds: float
    lag_seconds: float | None
    outcome: Outcome
    queries: int
    query_seconds: float
    rows: int
    events: int
    firing: int
    template_errors: list[str]
    error: str | None
    user: str | None
    """Who asked for a run on request. Null with embedded ClickHouse, which has no users."""
    params: dict[str, str]
    """The params that they gave."""


class Runs(Document):
    runs: list[Run]
    """The newest comes first."""


class RunResult(Document):
    run: Run
    """Its last slice. A run that fails is still a result."""
    events: list[Event]
    """The first 1,000 of them; `run.events` has their number."""


class Chart(Document):
    """One step, or one tier of a burn rate."""

    title: str
    unit: Unit
    total: int
    """How many series it has, of which `series` holds at most 100."""
    fired: int
    """How many of them fired."""


class Series(Document):
    chart: int
    """Its position in `charts`."""
    label: str
    points: list[tuple[Instant, float | None]]
    """As read now."""
    short_points: list[tuple[Instant, float | None]]
    """For a burn rate, that over the tier's short window."""
    firing: list[tuple[Instant, Instant | None]]
    """From when to when it really fired. The end is null while it still does, and equals the start for one event."""
    pending: list[tuple[Instant, Instant | None]]


class Bound(Document):
    chart: int
    label: str
    value: float


class Gap(Document):
    """No run succeeded between these two."""

    start: Instant = Field(serialization_alias="from")
    end: Instant = Field(serialization_alias="to")
    failed: bool
    """Whether some ran and failed."""


class Instance(Document):
    step: str
    group: dict[str, Any]
    severity: str
    value: Any
    """As read now."""
    bound: float | None
    verdict: Word
    """`not_run` when no run judged the window, and no alert was open."""
    since: Instant | None
    reason: str
    differs: bool
    """Whether the rows that are there now would have given another verdict."""


class Replay(Document):
    """What fired is from history. Values are read now, with the definition that ran at `window_end`."""

    start: Instant = Field(serialization_alias="from")
    end: Instant = Field(serialization_alias="to")
    sampled_every: str | None
    """Set when the range has too many values, and only one window in each such period was read."""
    error: str | None
    """Why values are missing."""
    charts: list[Chart]
    bounds: list[Bound]
    series: list[Series]
    """For each chart, the worst first."""
    gaps: list[Gap]
    whole: bool
    """False when the range has too much history to read, so that spans or gaps are missing."""
    window_end: Instant
    """Of the window that `instances` and `notes` are about."""
    revision: str | None
    recorded: bool
    """False when history lacks that run's alerts, so that the verdicts are those of a replay."""
    notes: list[str]
    instances: list[Instance]
    """At most 100, the worst first."""
    total_instances: int
