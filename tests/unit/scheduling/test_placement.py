from collections import Counter

import pytest

from noemata.coordination.shards import place
from noemata.state.refs import record_key, ref_of_key, scoped_ref, split_scope, state_folder
from noemata.store.areas import Area, area_of

MEMBERS = ["a", "b", "c"]


def workflows(scan_key):
    return {f"@frames/x.workflows.json#w{number}": scan_key(number) for number in range(3000)}


@pytest.mark.parametrize("scan_key", [lambda _: None, lambda _: "one", lambda number: f"k{number % 300}"])
def test_the_spread_is_even_and_a_leaver_moves_only_its_own(scan_key):
    before, after = place(workflows(scan_key), MEMBERS), place(workflows(scan_key), MEMBERS[:2])
    assert all(700 < count < 1300 for count in Counter(before.values()).values())
    assert all(after[ref] == member for ref, member in before.items() if member != "c")


def test_workflows_that_can_share_stay_together():
    keys = workflows(lambda number: f"k{number % 300}")
    assert len({(keys[ref], member) for ref, member in place(keys, MEMBERS).items()}) == 300


@pytest.mark.parametrize("workflow_id", ["errors", "a/b", "..", "ü #%2F", scoped_ref("errors", "1a2b")])
def test_any_id_has_one_folder_in_the_state_area(workflow_id):
    ref = f"@frames/c#/checks.workflows.json#{workflow_id}"
    assert ref_of_key(record_key(ref)) == ref
    assert ".." not in state_folder(ref).split("/")
    assert area_of(f"{state_folder(ref)}/state-1-a.bin") is Area.WORKFLOW_STATE


def test_only_an_id_carries_a_scope():
    ref = "@frames/@local-pack/checks.workflows.json#errors"
    assert (split_scope(ref), split_scope(scoped_ref(ref, "1a"))) == ((ref, None), (ref, "1a"))
