"""Small files that would take without end to load or to report on."""

import os
import socket
from xml.etree import ElementTree

import pytest

from noemata.support.copies import MAX_WORKSPACE_BYTES
from noemata.workspace.problems import MAX_LINE_CHARACTERS
from tests.harness.workflows import FRAME, REF, WORKFLOWS, catalog_of, definition, frame, query, threshold

TEMPLATES = "@frames/a.templates.json"
USE = {"use": f"{TEMPLATES}#t"}
X = {"@param": "x"}
MEGABYTE = "x" * 10**6
PLACEHOLDERS = "Name IN (" + ", ".join(["{x:String}"] * 10_000) + ")"
GOOD = definition(threshold())


@pytest.fixture
def workspace(workspace):
    return workspace.configure().write({FRAME: frame()})


def template(workflow, default):
    return {TEMPLATES: {"t": {"params": {"x": {"default": default}}, "workflow": workflow}}}


def with_param(default, **fields):
    return {FRAME: frame(params={"x": {"filter": False, "default": default}}, **fields)}


@pytest.mark.parametrize("value", [MEGABYTE, {MEGABYTE: 1}, [0] * 100_000], ids=["text", "key", "list"])
@pytest.mark.parametrize(
    "files",
    [
        lambda value: template(definition(threshold(attributes={f"a{n}": X for n in range(10_000)})), value),
        lambda value: template(definition(threshold(where=PLACEHOLDERS)), value),
        lambda value: template(definition(threshold(where={"sql": PLACEHOLDERS, "parameters": {"x": value}})), 1),
        lambda value: with_param(value) | {WORKFLOWS: {"w": definition(query("q", f"SELECT {PLACEHOLDERS}"))}},
        lambda value: with_param(value, where=PLACEHOLDERS) | {WORKFLOWS: {"w": GOOD}},
    ],
    ids=["argument", "argument in SQL", "parameters", "frame's param", "in the frame"],
)
def test_a_large_value_used_many_times_is_refused(files, value):
    catalog = catalog_of({FRAME: frame(), WORKFLOWS: {"w": USE}} | files(value))
    assert "it expands past the limit of 2 MiB" in catalog.invalid[REF]


@pytest.mark.parametrize(
    ("files", "written", "size"),
    [
        (template(GOOD | {"description": X}, MEGABYTE), USE, 10**6),
        (template(definition(threshold(where="Name = {x:String}")), "x" * 200_000), USE, 200_000),
        (with_param("x" * 200_000), definition(threshold(where="Name = {x:String}")), 200_000),
    ],
    ids=["argument", "argument in SQL", "frame's param"],
)
def test_a_large_value_in_many_workflows_is_refused_and_spares_ordinary_ones(files, written, size):
    ordinary = definition(threshold(where={"sql": "Name = {y:String}", "parameters": {"y": "web"}}))
    many = {f"w{number}": written for number in range(1000)}
    catalog = catalog_of({FRAME: frame(), WORKFLOWS: many | {"z": ordinary}} | files)
    assert MAX_WORKSPACE_BYTES // size <= len(catalog.workflows) < 1.25 * MAX_WORKSPACE_BYTES // size
    assert all("limit of 64 MiB together" in message for message in catalog.invalid.values())
    assert catalog.find("z").enabled


def make_socket(path):
    with socket.socket(socket.AF_UNIX) as made, pytest.MonkeyPatch.context() as patch:
        # A socket's whole path may be only about 100 bytes.
        patch.chdir(path.parent)
        made.bind(path.name)


@pytest.mark.parametrize(
    ("make", "kind"), [(os.mkfifo, "FIFO"), (make_socket, "socket"), (lambda at: at.symlink_to(os.devnull), "device")]
)
@pytest.mark.parametrize("name", [WORKFLOWS, FRAME, TEMPLATES, "@frames/a.tests.json", "@frames/access.json"])
def test_only_a_regular_file_is_read(workspace, make, kind, name):
    (workspace.folder / name).unlink(missing_ok=True)
    make(workspace.folder / name)
    refusal = f"error: cannot read {name}: it is a {kind}, and not a regular file\n"
    assert workspace.noemata("validate", status=1).stderr == refusal


@pytest.mark.parametrize("command", ["validate", "test", "publish", "serve", "doctor", "config", "init"])
def test_a_fifo_is_no_config_file(workspace, command):
    workspace.config_path.unlink()
    os.mkfifo(workspace.config_path)
    assert "noemata.json: it is a FIFO" in workspace.noemata(command, status=2).stderr


def test_a_config_may_come_through_a_pipe_of_the_shell(workspace):
    reading, writing = os.pipe()
    os.write(writing, b'{"namespace": "no spaces"}')
    os.close(writing)
    workspace.config_path = f"/dev/fd/{reading}"
    assert "namespace: use 1 to 63 letters" in workspace.noemata("publish", status=2).stderr
    os.close(reading)


@pytest.mark.parametrize(
    "step", [threshold(value="max(A)"), threshold(where="C > 0"), query("q", "SELECT * FROM view")], ids=str
)
def test_a_cycle_of_scalars_stops_only_the_workflows_that_use_it(step):
    scalars = {"A": "B + 1", "B": "if(Value > 0, `A`, 0)", "C": "A"}
    catalog = catalog_of({FRAME: frame(scalars=scalars), WORKFLOWS: {"w": definition(step), "other": GOOD}})
    cycle = f"{FRAME}: view.with: scalars use each other in a cycle: A > B > A; to mean a column, write _source.A"
    assert list(map(str, catalog.problems)) == [cycle, f"{WORKFLOWS}: w: its frame is invalid: {cycle}"]
    assert list(catalog.workflows) == [f"{WORKFLOWS}#other"]


def test_a_cycle_may_be_long_or_be_closed_by_a_child():
    ring = {f"S{n}": f"S{(n + 1) % 3000}" for n in range(3000)}
    assert "S7 > S8 > … > S0;" in str(catalog_of({FRAME: frame(scalars=ring)}).problems[0])
    child = frame({"from": {"frame": "@frames"}}, scalars={"B": "A"})
    [problem] = catalog_of({FRAME: frame(scalars={"A": "B", "B": "1"}), "@frames/a.frame.json": child}).problems
    assert (problem.path, "A > B > A" in problem.message) == ("@frames/a.frame.json", True)


@pytest.mark.parametrize(
    "other",
    [
        "B / 2",
        "_source.day / 2",
        "arraySum(day -> day + 1, [1])",
        "arraySum((day, n) -> day + n, [1], [2])",
        "(SELECT max(day) FROM calendar)",
        "Timestamp - INTERVAL 1 day",
        "'day'",
    ],
)
def test_a_name_that_is_not_the_scalar_makes_no_cycle(other):
    assert catalog_of({FRAME: frame(scalars={"day": "toDate(B)", "B": other})}).problems == []


def test_a_workflow_says_its_first_errors_and_how_many_more_it_has():
    unknown = {f"key{number}": 1 for number in range(1020)}
    lines = catalog_of({FRAME: frame(), WORKFLOWS: {"w": GOOD | unknown}}).invalid[REF].split("\n")
    assert (lines[0], lines[20:]) == (f"{WORKFLOWS}: w.key0: unknown key", ["and 1,000 more errors"])


def test_a_long_error_keeps_its_place_and_its_cause():
    message = catalog_of({FRAME: frame(), WORKFLOWS: {"w": GOOD | {MEGABYTE: 1}}}).invalid[REF]
    assert message.startswith(f"{WORKFLOWS}: w.xxx")
    assert message.endswith("xxx: unknown key")
    assert len(message) == MAX_LINE_CHARACTERS


def test_commands_say_the_first_errors_and_how_many_more_there_are(workspace):
    unknown = {f"key{number}": 1 for number in range(150)}
    workspace.write({WORKFLOWS: {"w": GOOD | unknown}})
    report = workspace.folder / "report.xml"
    validated = workspace.noemata("validate", "--github", "--junit", report, status=1)
    assert [validated.stdout.count(start) for start in ("error: ", "::error ")] == [100, 100]
    assert validated.stderr == "and 50 more errors\n150 errors\n"
    assert ElementTree.parse(report).find(".//failure").text.split("\n")[20:] == ["and 130 more errors"]
    assert len(workspace.jsonl("validate", status=1)) == 100
    for command in (["publish"], ["manifest", "--deployment=prod"]):
        assert workspace.noemata(*command, status=1).stderr.splitlines()[101:] == ["and 50 more errors"]
    workspace.write({"@frames/a.tests.json": {"tests": {}} | unknown})
    assert workspace.noemata("test", status=1).stdout.splitlines()[21].strip().startswith("and 13")
