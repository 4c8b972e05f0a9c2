"""A workspace in YAML: the same workflows as in JSON, with the line of each fault."""

import codecs

import pytest

from noemata.publishing.acceptance import accept
from noemata.publishing.formats import Source
from noemata.publishing.manifest import as_yaml, workspace_resource
from noemata.support.errors import NoemataError, UsageError
from noemata.workspace.access import AccessRules, Rights
from noemata.workspace.catalog import build_catalog
from noemata.workspace.draft import ignored_files, read_draft
from noemata.workspace.resource import read_resources
from tests.harness.workflows import FRAME, REF, WORKFLOWS, catalog_of, definition, frame, threshold, workflow_of
from tests.unit.language.runs import Runs

YAML_FRAME, YAML_WORKFLOWS = "@frames/index.frame.yml", "@frames/index.workflows.yaml"
VIEW = b"""\
view:
  tables:
    - from: {table: t}
      timestamp: |
        Timestamp
  with:
    Site: |
      concat(Name, Zone)  -- the host
"""
RULE = b"""\
.usual: &usual
  window: 1m
  labels: {tier: 1.10, on: no}
w:
  schedule: {every: 1m, delay: 0}
  execute:
    '@detector/threshold':
      <<: *usual
      group_by: Site
      value: |
        max(Value) -- the worst
      above: 5
"""
STEP = threshold(group_by="Site", labels={"tier": "1.10", "on": "no"})
AT = "w.execute.@detector/threshold"


def problems(files):
    return [str(problem) for problem in catalog_of({YAML_FRAME: VIEW, YAML_WORKFLOWS: RULE} | files).problems]


@pytest.mark.parametrize("saved", [bytes, lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n")])
async def test_converting_a_firing_workflow_changes_nothing(saved):
    runs = Runs(workflow_of(STEP, frame(scalars={"Site": "concat(Name, Zone)"})))
    [fired] = await runs.at(1, {"a": 9})
    runs.workflow = catalog_of({YAML_FRAME: saved(VIEW), YAML_WORKFLOWS: saved(RULE)}).find(f"{YAML_WORKFLOWS}#w")
    assert (runs.workflow.ref, runs.workflow.path) == (REF, YAML_WORKFLOWS)
    assert await runs.at(2, {"a": 9}) == []
    assert runs.last.open_alerts == [fired]


def test_templates_parents_and_overrides_are_found_by_either_spelling():
    files = {
        "@frames/base/index.frame.yaml": VIEW,
        "@frames/a.frame.yaml": b"view: {tables: [{from: {frame: base/index.frame.json}}]}",
        "@frames/a.templates.yml": b"t: {workflow: {execute: {'@detector/threshold': {value: count(), above: 1}}}}",
        WORKFLOWS: {
            "w": {"schedule": False, "use": "a.templates.json#t"},
            "v": {"schedule": False, "use": "a.templates.yaml#t"},
        },
        "@frames/index.local.workflows.yaml": b"w: {title: mine}",
    }
    catalog = catalog_of(files)
    assert [(each.title, each.local, each.source) for each in catalog.workflows.values()] == [
        ("v", False, "`t`"),
        ("mine", True, "`t`"),
    ]


def test_a_fault_has_its_file_and_line_even_through_an_anchor_or_a_frame():
    assert problems({YAML_WORKFLOWS: RULE.replace(b"window", b"windw").replace(b"5", b"five")}) == [
        f"{YAML_WORKFLOWS}: line 12: {AT}.above: write a number, with no quotes",
        f'{YAML_WORKFLOWS}: line 2: {AT}.windw: unknown key; did you mean "window"?',
    ]
    in_frame = f'{YAML_FRAME}: line 4: view.tables[0].timestmp: unknown key; did you mean "timestamp"?'
    assert problems({YAML_FRAME: VIEW.replace(b"timestamp", b"timestmp")}) == [
        in_frame,
        f"{YAML_WORKFLOWS}: line 4: w: its frame is invalid: {in_frame}",
    ]
    assert "start its name with a dot" in problems({YAML_WORKFLOWS: RULE.replace(b".usual", b"x-usual")})[0]
    assert "end its name in .rules.yaml" in problems({YAML_WORKFLOWS: b"groups: [{name: node, rules: []}]"})[0]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("where: >\n        Value > 0 -- real\n        AND Zone = 'a'", "the SQL comment would hide the line after it"),
        ("where: Value > 0 -- real\n        AND Zone = 'a'", "the SQL comment would hide the line after it"),
        ('where: "Value > 0 -- real\n        AND Zone = 1"', "the SQL comment would hide the line after it"),
        ("where: 'Value > 0 -- real\n        AND Zone = 1'", "the SQL comment would hide the line after it"),
        ("where: 'Value > 0\n        AND Zone = 1 -- it''s real'", None),
        ('where: "Value > 0 -- \\"real\\"\\nAND Zone = 1"', None),
        ("select:\n        n: >\n          1\n          # real\n          + 1", "the SQL comment would hide"),
        ("where: Name LIKE '% #1'", "a # after a space starts a comment in YAML"),
        ("having:\n      labels:", "labels: it has no value"),
        ("recover_at: 1\n      at_least: 5%", "at_least: '5%' is not a plain number"),
        ("where: >\n        Name = 'a -- b'\n        AND Zone = 'it''s \\' //' -- real", None),
        ("where: Name = 'a'  # it's real", None),
        ("summary: >\n        Down -- see\n        the runbook", None),
    ],
)
def test_yaml_never_cuts_sql_short_in_silence(written, said):
    found = problems({YAML_WORKFLOWS: RULE + f"      {written}\n".encode()})
    assert [said in each for each in found] == [True] * bool(said)


def test_a_name_or_a_key_that_looks_like_a_number_keeps_its_spelling():
    rule = b"""\
500:
  title: 1.10
  renamed_from: 404
  schedule: {every: 1m}
  execute:
    '@detector/disappears': {group_by: Name, after: 1m, expected: [007, 1.10, 1e3, 200, 0, 1.5]}
"""
    catalog = catalog_of({YAML_FRAME: VIEW, YAML_WORKFLOWS: rule})
    assert (catalog.find("500").title, catalog.renamed_from) == ("1.10", {f"{WORKFLOWS}#500": [f"{WORKFLOWS}#404"]})
    assert catalog.find("500").plan.steps[0].spec.expected == ["007", "1.10", "1e3", 200, 0, 1.5]


@pytest.mark.parametrize("twin", [WORKFLOWS, "@frames/index.workflows.yml"])
def test_a_file_in_two_forms_is_invalid_which_keeps_its_alerts_open(twin):
    catalog = catalog_of({YAML_FRAME: VIEW, YAML_WORKFLOWS: RULE, twin: {"v": definition(STEP)}})
    assert (catalog.workflows, list(catalog.invalid)) == ({}, [WORKFLOWS])
    assert "the same file in another form" in catalog.invalid[WORKFLOWS]


def test_a_workflow_in_a_file_that_cannot_be_read_gives_that_files_error():
    with pytest.raises(NoemataError, match=f"^{YAML_WORKFLOWS}: line 7, column 5: .* needs quotes") as raised:
        catalog_of({YAML_WORKFLOWS: RULE.replace(b"'", b"")}).find("w")
    assert not isinstance(raised.value, UsageError)


def test_an_access_file_in_yaml_decides_as_one_in_json():
    rules = AccessRules({"@frames/a/access.yaml": b"# On call.\nread: [no, ann]\ntrigger:\n  - ann\n"})
    assert [rules.rights(user, "@frames/a") for user in ("ann", "no", "bo")] == [
        Rights(True, True),
        Rights(True, False),
        Rights(False, False),
    ]


@pytest.mark.parametrize(
    "names",
    [
        [name]
        for name in (
            "Access.json",
            "access.YAML",
            "acess.json",
            "access",
            "access.json.txt",
            ".access.json",
            "team.access.yml",
        )
    ]
    + [["access.json", "access.yaml"]],
    ids=str,
)
def test_a_misnamed_access_file_is_an_error_and_closes_its_folder(tmp_path, names):
    (tmp_path / "@frames/a").mkdir(parents=True)
    for name in names:
        (tmp_path / "@frames/a" / name).write_text('{"read": ["*"]}')
    files = read_draft(tmp_path)
    assert [problem.path for problem in build_catalog(files).problems] == [f"@frames/a/{names[-1]}"]
    assert [AccessRules(files).rights("ann", folder).read for folder in ("@frames", "@frames/a/b")] == [True, False]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("@frames/a.workflow.yaml", "did you mean a.workflows.yaml?"),
        ("@frames/a.Workflows.YML", "did you mean a.workflows.yml?"),
        ("@frames/a-worklfows.json", "did you mean a.workflows.json?"),
        ("@frames/a.workflows.yaml.txt", "did you mean a.workflows.yaml?"),
        ("@frames/a.workflows.ymal", "did you mean a.workflows.yaml?"),
        ("@frames/a.frames", "did you mean a.frame.yaml?"),
        ("@frames/workflows.yaml", "did you mean index.workflows.yaml?"),
        ("@frames/.workflows.yaml", "did you mean index.workflows.yaml?"),
        ("@frames/alerts.yaml", "a name ends in"),
        ("@frames/a.workflows.local.yaml", "did you mean a.local.workflows.yaml?"),
        ("a.workflows.yaml", "move it into @frames/"),
        ("a.rules.yml", "move it into @frames/"),
        ("frames/shop/a.workflows.yaml", "move it into @frames/"),
    ],
)
def test_a_file_that_is_nearly_named_right_gets_a_warning(tmp_path, name, advice):
    (tmp_path / "@frames").mkdir()
    for each in (name, "@frames/workflows.md", "@frames/.a.workflows.yaml.swp"):
        (tmp_path / each).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / each).touch()
    [warning] = ignored_files(tmp_path)
    assert (warning.path, advice in warning.message, read_draft(tmp_path)) == (name, True, {})


def test_a_manifest_of_yaml_files_gives_the_same_workflow():
    files = {YAML_FRAME: VIEW, YAML_WORKFLOWS: RULE.replace(b"above: 5", b"above: 0.12345678901234567891")}
    through, faults = read_resources({"-": as_yaml(workspace_resource(files, "a", {"name": "a"}, None)).encode()})
    assert (list(through), faults) == (list(files), [])
    [direct], [deployed] = (build_catalog(each).find("w").plan.steps for each in (files, through))
    assert (deployed.spec, deployed.view) == (direct.spec, direct.view)
    assert (deployed.spec.labels, str(deployed.spec.above)) == ({"tier": "1.10", "on": "no"}, "0.12345678901234567891")


def test_wide_numbers_stay_exact_as_arguments_and_in_a_manifest():
    templates = b"""\
t:
  params: {low: {default: 123456789012.00000001}, high: {}, share: {}, burn: {}}
  workflow:
    schedule: {every: 1m}
    execute:
      - '@detector/threshold':
          value: max(Value)
          outside: [{'@param': low}, {'@param': high}]
          where: {sql: 'Value != {v:Decimal(38, 8)}', parameters: {v: 123456789012.00000002}}
      - '@detector/burn_rate': {objective: {'@param': share}, bad: '0', total: count()}
"""
    arguments = b"{high: 18446744073709551615, share: 0.99999333333333333333, burn: 0.10000000000000001}"
    rule = b"w: {use: '@frames/a.templates.yaml#t', with: " + arguments + b"}"
    files = {YAML_FRAME: VIEW, "@frames/a.templates.yaml": templates, YAML_WORKFLOWS: rule}
    manifest = as_yaml(workspace_resource(files, "a", {"name": "a"}, None))
    assert "'18446744073709551615'" in manifest
    for each in (files, read_resources({"-": manifest.encode()})[0]):
        plan = build_catalog(each).find("w").plan
        bounded, burning = plan.steps
        assert list(map(str, bounded.spec.outside)) == ["123456789012.00000001", "18446744073709551615"]
        assert "'123456789012.00000002'" in bounded.detector.scan.filter_texts[0]
        assert (burning.spec.objective, plan.params["burn"]) == (0.9999933333333333, 0.1)


def test_the_operator_takes_yaml_names_and_a_second_form_clashes_with_its_holder():
    own = {"index.frame.yaml": frame(), "index.workflows.yaml": {"w": definition(threshold(), title="\U0001f525")}}
    sources = [Source("old", "1", {"index.frame.json": frame(), "access.yaml": {}}), Source("holder", "2", own)]
    files, verdicts = accept(sources, {"holder": {FRAME: b"{}"}})
    assert (verdicts["holder"].accepted, verdicts["old"].clash) == (True, True)
    assert build_catalog(files).find(REF).title == "\U0001f525"
    # The refused workspace's access file still closes its folder.
    assert not AccessRules(files).rights("ann", "@frames").read
    files, _ = accept([Source("a", "1", {"access.yaml": {"read": ["ann"]}})], {})
    assert list(files) == ["@frames/access.yaml"]
