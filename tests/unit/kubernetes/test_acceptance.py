import json

import pytest

from noemata.publishing.formats import Bundle, Notes, Source
from noemata.publishing.revisions import Revisions
from noemata.publishing.workspaces import publish_bundle
from noemata.store.local import LocalStore
from noemata.support.errors import NoemataError


def frame(**scalars):
    return {"view": {"tables": [{"from": {"table": "t"}, "timestamp": "At"}], "with": scalars}}


def extending(parent):
    return {"view": {"tables": [{"from": {"frame": f"@frames/{parent}"}}]}}


def checks(**changes):
    return {
        "w": {"schedule": {"every": "1m"}, "execute": {"@detector/threshold": {"value": "1", "above": 0} | changes}}
    }


WEB = {"web/index.frame.json": frame(), "web/index.workflows.json": checks()}
BROKEN_WEB = WEB | {"web/index.workflows.json": checks(abvoe=1)}
DB = {"db/index.frame.json": frame()}


@pytest.fixture
def store(tmp_path):
    return LocalStore(tmp_path)


async def publish(store, **workspaces):
    sources = [Source(name, str(hash(json.dumps(files))), files) for name, files in workspaces.items()]
    bundle = Bundle.unpack(Bundle(deployment="ns/prod", inputs="i", workspaces=sources).pack())
    revision = await publish_bundle(store, bundle)
    contents = await Revisions(store).files(revision)
    files = {path.removeprefix("@frames/"): json.loads(content) for path, content in contents.items()}
    return files, Notes.of(revision.notes).workspaces


async def test_one_with_an_error_keeps_its_last_good_files_however_often_it_is_checked(store):
    await publish(store, web=WEB)
    for others in ({"db": DB}, {}):
        files, verdicts = await publish(store, web=BROKEN_WEB, **others)
        assert files == WEB | others.get("db", {})
        assert not verdicts["web"].accepted
        assert verdicts["web"].problems[0].startswith("@frames/web/index.workflows.json: w.execute")


async def test_a_path_stays_with_its_holder_and_otherwise_goes_to_the_oldest(store):
    files, verdicts = await publish(store, older=DB, newer=DB | WEB)
    assert (files, verdicts["newer"].clash, verdicts["newer"].paths) == (DB, True, [])
    await publish(store, older=DB, newer=WEB)
    files, verdicts = await publish(store, older=DB | {"web/index.frame.json": frame(X="1")}, newer=WEB)
    assert (files, verdicts["older"].clash, verdicts["newer"].problems) == (DB | WEB, True, [])


async def test_files_can_swap_workspaces_beside_a_broken_one(store):
    await publish(store, a=WEB, b=DB)
    files, verdicts = await publish(store, a=DB, b=WEB, c={"c.frame.json": {"veiw": {}}})
    assert files == WEB | DB
    assert [verdict.accepted for verdict in verdicts.values()] == [True, True, False]


async def test_a_change_that_breaks_another_workspace_is_the_one_refused(store):
    user = {"user.frame.json": extending("db")}
    await publish(store, base=DB, user=user)
    files, verdicts = await publish(store, base={"moved.frame.json": frame()}, user=user, web=WEB)
    assert files == DB | user | WEB
    assert "would break NoemataWorkspace user" in verdicts["base"].problems[0]
    assert verdicts["user"].problems == []

    moved = {"base": {"moved.frame.json": frame()}, "user": {"user.frame.json": extending("moved")}}
    files, _ = await publish(store, **moved)
    assert files == moved["base"] | moved["user"]


async def test_deleting_one_that_another_needs_is_reported_on_the_other_and_holds_up_nobody(store):
    user = {"user.frame.json": extending("db")}
    await publish(store, base=DB, user=user)
    files, verdicts = await publish(store, user=user, web=WEB)
    assert files == user | WEB
    assert verdicts["user"].accepted
    assert "@frames/user.frame.json" in verdicts["user"].problems[0]


@pytest.mark.parametrize("path", ["../x.frame.json", ".shared/x.frame.json", "x.local.frame.json", "notes.txt"])
async def test_a_path_that_is_never_published_refuses_its_workspace(store, path):
    files, verdicts = await publish(store, web=WEB | {path: frame()}, db=DB)
    assert files == DB
    assert path in verdicts["web"].problems[0]


async def test_files_published_by_hand_stay_until_a_workspace_is_accepted(store):
    await Revisions(store).publish({"@frames/db/index.frame.json": json.dumps(frame()).encode()})
    for _ in range(2):
        assert (await publish(store, web=BROKEN_WEB))[0] == DB
    assert (await publish(store, web=WEB))[0] == WEB


async def test_with_the_last_workspace_gone_the_store_is_empty_and_unmanaged(store):
    await publish(store, web=WEB)
    assert (await Revisions(store).current()).managed_by == "ns/prod"
    assert await publish(store) == ({}, {})
    assert (await Revisions(store).current()).managed_by is None


async def test_many_problems_are_cut_short(store):
    _, verdicts = await publish(store, web={f"{number}.frame.json": {"x": 1} for number in range(40)})
    assert len(verdicts["web"].problems) == 11


async def test_notes_of_a_later_format_are_not_taken_as_empty(store):
    await Revisions(store).publish({}, managed_by="ns/prod", notes={"format": 2})
    with pytest.raises(NoemataError, match="format 2"):
        await publish(store, web=WEB)


async def test_a_folder_is_closed_while_its_first_access_rules_are_refused(store):
    files, _ = await publish(store, root={"access.json": {"raed": ["alice"]}}, web=WEB)
    assert files == WEB | {"access.json": {"read": [], "trigger": []}}
    await publish(store, root={"access.json": {"read": ["alice"]}}, web=WEB)
    files, _ = await publish(store, root={"access.json": {"raed": ["bob"]}}, web=WEB)
    assert files["access.json"] == {"read": ["alice"]}
