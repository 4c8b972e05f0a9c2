import pytest

from noemata.evaluation.explain import workflow_sql
from tests.harness.workflows import (
    FRAME,
    REF,
    T0,
    WORKFLOWS,
    Answers,
    catalog_of,
    definition,
    frame,
    slices,
    threshold,
)

TEMPLATES = "@frames/lib/foo.templates.json"
USE = f"{TEMPLATES}#t"
PARAM = {"@param": "x"}


def using(step, arguments, params=None, **fields):
    template = {"params": params or {"x": {}}, "workflow": definition(step, title="From the template")}
    return {
        FRAME: frame({"from": {"table": "beside_the_instance"}}),
        "@frames/lib/index.frame.json": frame({"from": {"table": "beside_the_template"}}),
        TEMPLATES: {"t": template},
        WORKFLOWS: {"w": {"use": USE, "with": arguments, **fields}},
    }


def sql_of(files):
    return workflow_sql(catalog_of(files).find(REF), T0)[0][1]


def test_a_template_borrows_its_own_frame_by_stem_first():
    files = using(threshold(above=PARAM), {"x": 1})
    assert "`beside_the_template`" in sql_of(files)
    assert "`same_stem`" in sql_of(files | {"@frames/lib/foo.frame.json": frame({"from": {"table": "same_stem"}})})


def test_an_instance_under_a_concrete_route_does_not_give_the_templates_param():
    files = using(threshold(), {"x": 1})
    files["@frames/lib/foo.frame.json"] = frame(params={"Name": {}})
    files["@frames/s/{Name}.frame.json"] = frame(params={"Name": {}})
    files["@frames/s/redis/c.workflows.json"] = files.pop(WORKFLOWS)
    assert (
        'param "Name" of @frames/lib/foo.frame.json' in catalog_of(files).invalid["@frames/s/redis/c.workflows.json#w"]
    )


def test_arguments_and_fields_replace_the_templates():
    params = {"x": {"default": 0.05}}
    plain = catalog_of(using(threshold(above=PARAM), {}, params)).find(REF)
    given = catalog_of(using(threshold(above=PARAM), {"x": 2}, params, title="Mine", schedule=False)).find(REF)
    assert (plain.title, plain.plan.steps[0].spec.above) == ("From the template", 0.05)
    assert (given.title, given.plan.steps[0].spec.above, given.schedule) == ("Mine", 2, None)


@pytest.mark.parametrize(
    ("step", "argument"),
    [
        (threshold(value=PARAM), "count()"),
        (threshold(where=PARAM), "1"),
        (threshold(where=PARAM), {"sql": "1"}),
        (threshold(select=PARAM), {"a": "1"}),
        (PARAM, threshold()),
        ({"@expr/workflow_state": {"key": "k", "columns": {"a": PARAM}}}, "String"),
    ],
)
def test_an_argument_cannot_become_sql(step, argument):
    assert "cannot become SQL" in catalog_of(using(step, {"x": argument})).invalid[REF]


@pytest.mark.parametrize("where", ["Zone = {x:String}", {"sql": "Zone = {z:String}", "parameters": {"z": PARAM}}])
def test_an_argument_is_a_value_in_sql(where):
    assert "Zone = '\\' OR 1'" in sql_of(using(threshold(where=where), {"x": "' OR 1"}))


async def test_an_argument_is_text_in_an_event():
    step = threshold(group_by="Name", summary=PARAM, labels={"a": "{{ params.x }}"}, severity={"@param": "s"})
    files = using(step, {"x": "{{ 7 * 7 }}", "s": "critical"}, {"x": {}, "s": {}})
    [piece] = await slices(catalog_of(files).find(REF), Answers({"a": 9}), 0)
    [event] = piece.events
    assert (event.summary, event.labels, event.severity) == ("{{ 7 * 7 }}", {"a": "{{ 7 * 7 }}"}, "critical")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (using(threshold(), {}), "w.with.x: the template needs this argument"),
        (using(threshold(), {"x": 1, "y": 1}), "w.with.y: the template has no such param"),
        (using(threshold(above={"@param": "y"}), {"x": 1}), 'there is no param "y"'),
        (using(threshold(above=PARAM), {"x": "1"}), f"above: write a number, with no quotes (from the template {USE})"),
        (using(threshold(), {"x": 1}, use=USE + "t"), f'did you mean "{USE}"'),
        (using(threshold(), {"x": 1}, execute=threshold()), 'either "execute" or "use"'),
        (using([PARAM] * 400, {"x": [0] * 400}), "expands past the limit"),
    ],
)
def test_a_templates_fault_is_named(files, message):
    assert message in catalog_of(files).invalid[REF]


SHARED = {FRAME: frame(scalars={"A": "1", "B": "2"}), WORKFLOWS: {"w": definition(threshold(value="max(A + B)"))}}


@pytest.mark.parametrize("path", ["@frames/index.local.workflows.json", "@frames/.local/index.workflows.json"])
def test_a_local_file_overrides_fields_and_adds_workflows(path):
    shared = {FRAME: frame(), WORKFLOWS: {"w": definition(threshold()), "other": definition(threshold())}}
    catalog = catalog_of(shared | {path: {"w": {"title": "Mine"}, "new": definition(threshold())}})
    assert {ref.removeprefix(WORKFLOWS): (each.title, each.local) for ref, each in catalog.workflows.items()} == {
        "#w": ("Mine", True),
        "#new": ("new", True),
        "#other": ("other", False),
    }


def test_a_local_frame_makes_its_borrowers_local():
    files = SHARED | {"@frames/index.local.frame.json": {"view": {"with": {"B": "3"}}}}
    assert catalog_of(files).find(REF).local
    assert "(1) AS `A`,\n  (3) AS `B`" in sql_of(files)


def test_a_local_template_makes_its_users_local():
    files = using(threshold(above=PARAM), {"x": 1})
    assert not catalog_of(files).find(REF).local
    assert catalog_of(files | {"@frames/lib/foo.local.templates.json": {"t": {"title": "T"}}}).find(REF).local


def test_a_broken_local_file_is_named_and_does_not_fall_back():
    catalog = catalog_of(SHARED | {"@frames/index.local.workflows.json": b"{,}"})
    assert not catalog.workflows
    assert catalog.invalid[WORKFLOWS].startswith("@frames/index.local.workflows.json: line 1")
