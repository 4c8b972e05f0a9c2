from dataclasses import replace

import pytest

from noemata.publishing.formats import Notes, Source, Verdict
from noemata.support.times import MINUTE
from noemata_operator.children.naming import Key
from noemata_operator.decisions.conflicts import Peer, namespace_conflict, publishing_conflict, retention_conflict
from noemata_operator.decisions.publishing import decide_publishing, workspace_obstacle
from noemata_operator.decisions.world import Access, Head, JobSlot, JobView
from noemata_operator.resources.status import Attempts, Release
from tests.harness.model_cluster import ModelCluster, record_for, spec_of


def peer(name, retention, created="1", namespace="ns", url="http://clickhouse:8123", **fields):
    clickhouse = {"url": url, "serverSecretRef": {"name": "server"}}
    return Peer(Key(namespace, name), created, spec_of(retention=retention, clickhouse=clickhouse, **fields))


def stored(retention, writer=None):
    return Access(record=retention and record_for(spec_of(retention=retention)), written_by=writer)


@pytest.mark.parametrize(
    ("other", "access", "stalls"),
    [
        (peer("older", 7), stored(None), True),
        (peer("newer", 7, created="3"), stored(None), False),
        (peer("newer", 7, created="3"), stored(7), True),
        (peer("newer", 14, created="3"), stored(7), False),
        (peer("older", 7), stored(30), False),
        (peer("agrees", 30), stored(7), False),
        (peer("elsewhere", 7, namespace="other"), stored(7), False),
        (peer("long-name", 7, namespace="other", url="http://clickhouse.ns.svc.cluster.local:8123"), stored(7), True),
        (peer("by-address", 7, url="http://10.0.0.1:8123"), stored(7, "ns/by-address"), True),
        (peer("other-store", 7, fileStore={"database": "other"}), stored(7, "ns/other-store"), False),
        (peer("agrees", 30), stored(7, "ns/deleted"), False),
    ],
)
def test_who_stalls_over_retention(other, access, stalls):
    me = peer("me", 30, created="2")
    assert bool(retention_conflict(me, [me, other], access, None)) == stalls


@pytest.mark.parametrize(
    ("other", "settled", "stalls"),
    [
        (peer("older", 7), False, True),
        (peer("older", 7), True, False),
        (peer("newer", 7, created="3"), False, False),
        (replace(peer("newer", 7, created="3"), settled=True), False, True),
        (replace(peer("older", 7), spec=spec_of(namespace="staging")), False, False),
        (peer("older", 7, fileStore={"database": "other"}), False, False),
    ],
)
def test_who_stalls_over_a_namespace(other, settled, stalls):
    me = replace(peer("me", 7, created="2"), settled=settled)
    assert bool(namespace_conflict(me, [me, other], stored(7))) == stalls


@pytest.mark.parametrize(
    ("url", "store_id", "stalls"), [("http://10.0.0.1:8123", "same", True), ("http://clickhouse:8123", "other", False)]
)
def test_a_store_is_known_by_its_id_and_not_by_its_url(url, store_id, stalls):
    me, other = (
        replace(peer("me", 7, created="2"), store_id="same"),
        replace(peer("older", 7, url=url), store_id=store_id),
    )
    assert bool(namespace_conflict(me, [me, other], stored(7))) == stalls


def test_retention_that_an_unseen_deployment_changed_is_not_changed_back():
    me = peer("me", 30)
    active = Release(spec=me.spec, secrets="", record=record_for(me.spec))
    assert "far/away" in retention_conflict(me, [me], stored(7, "far/away"), active).message
    assert retention_conflict(me, [me], stored(7, "ns/me"), active) is None


def test_a_revision_is_taken_over_only_when_its_manager_is_gone():
    me, other = peer("me", 7), peer("other", 7)
    assert publishing_conflict(me, [me, other], "ns/other").reason == "ManagedElsewhere"
    assert publishing_conflict(me, [me], "ns/other") is None
    assert publishing_conflict(me, [me, other], "ns/me") is None


KEY, WEB = Key("ns", "me"), Source("web", "digest", {})


def publishing(head=None, sources=(WEB,), attempts=None, conflict=None, waiting=False, **changes):
    cluster = ModelCluster()
    cluster.run()
    world, releases = cluster.world(), cluster.state.releases
    accesses = {name: replace(access, head=head) for name, access in world.accesses.items()}
    releases = releases.model_copy(update={"next": releases.active if waiting else None})
    world = replace(world, accesses=accesses, **changes)
    return decide_publishing(KEY, attempts or Attempts(), releases, sources, world, conflict)


def test_it_publishes_only_what_the_head_lacks():
    first = publishing()
    current = Head("r1", "ns/me", Notes(inputs=first.inputs))
    assert first.job.start == "publish"
    assert (publishing(current).job.start, publishing(current).pending) == (None, None)
    assert publishing(current, sources=()).job.start == "publish"
    assert publishing(Head("r1", None, Notes()), sources=()).job.start is None
    assert publishing(waiting=True).job.start is None
    assert publishing(publish_slot=JobSlot(busy=True)).job.start is None


def test_a_job_that_leaves_no_revision_is_retried_after_a_while():
    attempts = publishing().attempts
    slot = JobSlot(JobView("uid", "publish", attempts.attempt, exit_code=1, message="no space left"))
    failed = publishing(attempts=attempts, publish_slot=slot)
    assert (failed.job.start, failed.pending.stalled) == (None, False)
    assert "no space left" in failed.pending.message
    again = publishing(attempts=failed.attempts, publish_slot=slot, now=failed.attempts.retry_at + MINUTE)
    assert (again.job.delete, again.job.start, again.attempts.failures) == (True, "publish", 1)


def test_a_verdict_counts_only_for_the_very_files_that_were_checked():
    head = Head("r1", "ns/me", Notes(workspaces={"web": Verdict(digest="digest", paths=[], accepted=True)}))
    assert workspace_obstacle(KEY, WEB, head, publishing().pending) is None
    assert workspace_obstacle(KEY, Source("web", "edited", {}), head, None).reason == "Publishing"
    assert workspace_obstacle(KEY, WEB, replace(head, managed_by="ns/other"), None).reason == "Publishing"
