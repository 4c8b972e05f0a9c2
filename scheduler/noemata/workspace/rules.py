"""Makes a workflow of each alerting rule."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace

from noemata.config.delivery import RESERVED_LABELS
from noemata.detectors.alerting_rule import AlertingRule
from noemata.detectors.promql import PromqlSpec
from noemata.gotemplate.template import Template
from noemata.promql.errors import SelectsAlertsError
from noemata.promql.query import SeriesScan
from noemata.promql.recording import NO_RECORDINGS, Recording, Recordings
from noemata.support.errors import describe
from noemata.support.times import MINUTE, Millis, format_duration
from noemata.workspace.fixed_labels import MAX_LABEL_CHARACTERS, MAX_LABELS
from noemata.workspace.names import is_local, is_rule_file, shared_path
from noemata.workspace.plan import DetectorStep, Plan
from noemata.workspace.problems import InvalidError, Problem, invalid
from noemata.workspace.reading import located
from noemata.workspace.rule_files import WrittenRule, read_rules
from noemata.workspace.rule_model import Rule
from noemata.workspace.schedule import Every
from noemata.workspace.workflow import Workflow

DEFAULT_INTERVAL = MINUTE
STEP = "alert"


@dataclass(slots=True)
class Rules:
    """What the rule files give, in the terms of `Catalog`."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    # Those of shared files.
    recordings: Recordings = NO_RECORDINGS
    workflows: dict[str, Workflow] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    invalid: dict[str, str] = field(default_factory=dict)
    invalid_labels: dict[str, Mapping[str, str]] = field(default_factory=dict)


def build_rules(
    files: Mapping[str, bytes],
    earlier: Rules | None = None,
    *,
    interval: Millis | None = None,
    stored: Container[str] = (),
    home: str = "",
) -> Rules:
    """Never raises. `earlier` is given back if no rule file has changed. Files outside `home` only lend recordings.

    For promtool's tests, `interval` replaces that of every group, and the `stored` names are read even if recorded.
    """
    own = {path: data for path, data in files.items() if is_rule_file(path)}
    if earlier and earlier.files == own:
        return earlier
    rules = Rules(own)
    # None for a file that cannot be read.
    written: dict[str, Iterable[WrittenRule] | None] = {}
    # A local file comes last, and its rules replace those with the same refs.
    for path in sorted(own, key=lambda path: (is_local(path), path)):
        try:
            written[path] = [_every(interval, entry) for entry in read_rules(path, own[path])]
        except InvalidError as error:
            written[path] = None
            if shared_path(path).startswith(home):
                _refuse(rules, shared_path(path), error.problems, {})
    rules.recordings = _recordings({path: each for path, each in written.items() if not is_local(path)}, stored)
    with_local = _recordings(written, stored)
    for path, entries in written.items():
        for entry in entries if entries and shared_path(path).startswith(home) else ():
            _add(rules, path, entry, with_local if is_local(path) else rules.recordings)
    return rules


def _every(interval: Millis | None, entry: WrittenRule) -> WrittenRule:
    return replace(entry, group=entry.group.model_copy(update={"interval": interval})) if interval else entry


def _recordings(written: Mapping[str, Iterable[WrittenRule] | None], stored: Container[str]) -> Recordings:
    found: list[Recording] = []
    unread = None
    for path, entries in written.items():
        if entries is None or any(entry.id is None and _recording(path, entry) is None for entry in entries):
            unread = path
        own = [rule for entry in entries or () if (rule := _recording(path, entry))]
        if is_local(path):
            replaced = [(shared_path(path), rule.name, rule.labels) for rule in own]
            found = [rule for rule in found if (shared_path(rule.path), rule.name, rule.labels) not in replaced]
        found += own
    return Recordings(found, unread, stored)


def _recording(path: str, entry: WrittenRule) -> Recording | None:
    name, group = entry.written.get("record"), entry.group
    if not (name and isinstance(name, str)):
        return None
    if entry.rule is None:
        return Recording(name.partition("{")[0], "", entry.labels, path=path, is_broken=True)
    interval = group.interval or DEFAULT_INTERVAL
    return Recording(name, entry.rule.expr, entry.labels, interval, path, group.query_offset or 0)


def _add(rules: Rules, path: str, entry: WrittenRule, recordings: Recordings) -> None:
    ref = entry.id and f"{shared_path(path)}#{entry.id}"
    for known in (rules.workflows, rules.invalid):
        known.pop(ref or "", None)
    if entry.rule is None:
        return _refuse(rules, ref, entry.problems, _fixed_labels(entry))
    name, at = entry.rule.alert or entry.rule.record, f"{entry.field}.expr"
    try:
        scan = SeriesScan(entry.rule.expr, recordings)
    except SelectsAlertsError as error:
        return rules.warnings.append(located(Problem(path, at, f"{name} is skipped: {error}"), rules.files))
    except Exception as error:  # Even a fault of this program's own must stop only the one rule.
        return _refuse(rules, ref, invalid(path, at, f"{name}: {describe(error)}").problems, _fixed_labels(entry))
    if ref:
        detector = _detector(entry, entry.rule, scan)
        workflow = rules.workflows[ref] = _workflow(ref, path, entry, detector)
        if late := _needs_a_longer_delay(workflow, scan):
            rules.warnings.append(located(Problem(path, at, f"{name}: {late}", ref), rules.files))
        rules.warnings += (
            located(Problem(path, f"{entry.field}.{part}.{key}", f"{name}: {doubt}", ref), rules.files)
            for part, templates in (("labels", detector.labels), ("annotations", detector.annotations))
            for key, template in templates.items()
            for doubt in template.doubts
        )
    return None


def _needs_a_longer_delay(workflow: Workflow, scan: SeriesScan) -> str | None:
    """A recording rule is evaluated with the alert, and so before the samples that its group waits for have come."""
    latest = max(scan.recorded, key=lambda rule: rule.query_offset, default=None)
    if latest is None or workflow.schedule is None or latest.query_offset <= workflow.schedule.delay:
        return None
    return (
        f"it uses {latest.name}, whose query_offset applies only to its own group; "
        f"give this group a query_offset of {format_duration(latest.query_offset)} too"
    )


def _refuse(rules: Rules, ref: str | None, problems: Iterable[Problem], labels: Mapping[str, str]) -> None:
    """`ref` is a path for a whole file, and None for a recording rule."""
    problems = [replace(located(problem, rules.files), ref=ref if "#" in (ref or "") else None) for problem in problems]
    rules.problems += problems
    if ref:
        rules.invalid[ref], rules.invalid_labels[ref] = str(InvalidError(problems)), labels


def _detector(entry: WrittenRule, rule: Rule, scan: SeriesScan) -> AlertingRule:
    labels = {name: Template(source) for name, source in entry.labels.items()}
    spec = PromqlSpec.model_construct(expr=rule.expr, hold=rule.hold or 0, keep_firing_for=rule.keep_firing_for or 0)
    if "severity" in labels and labels["severity"].fixed_text:
        spec = spec.model_copy(update={"severity": labels["severity"].fixed_text})
    annotations = {name: Template(source) for name, source in rule.annotations.items()}
    return AlertingRule(spec, scan, labels, annotations, entry.group.limit or 0)


def _workflow(ref: str, path: str, entry: WrittenRule, detector: AlertingRule) -> Workflow:
    group, name = entry.group, entry.written["alert"]
    schedule = Every(interval=group.interval or DEFAULT_INTERVAL)
    if group.query_offset is not None:
        schedule = replace(schedule, delay=group.query_offset)
    step = DetectorStep(name=STEP, field=entry.field, spec=detector.spec, detector=detector, state_key=STEP)
    about = {
        "name": group.name,
        "interval": format_duration(schedule.interval),
        "query_offset": group.query_offset and format_duration(group.query_offset),
        "limit": group.limit,
        "labels": group.labels,
    }
    return Workflow(
        ref=ref,
        path=path,
        title=name,
        name=name,
        description=None,
        enabled=True,
        version=1,
        local=is_local(path),
        schedule=schedule,
        timeout=None,
        limits=None,
        definition={**entry.written, "group": {key: value for key, value in about.items() if value}},
        fixed_labels=_fixed_labels(entry),
        scan_key=None,
        params={},
        plan=Plan((step,), {}, None),
        replan=None,
        uses=tuple(sorted({rule.path for rule in detector.scan.recorded} - {path})),
    )


def _fixed_labels(entry: WrittenRule) -> Mapping[str, str]:
    return {
        name: text
        for name, text in sorted(entry.labels.items())[:MAX_LABELS]
        if text and "{{" not in text and name not in RESERVED_LABELS and len(name + text) <= MAX_LABEL_CHARACTERS
    }
