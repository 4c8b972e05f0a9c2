from noemata.schema.record import SCHEMA_VERSION
from tests.e2e.team import container_of, folder_of, uids, variables, workspace_resource
from tests.e2e.upgrading import Pause, never_two_versions, schema_version, wait_for_running_upgrade
from tests.harness.images import CURRENT, NEXT, PATCH
from tests.harness.statuses import condition

MISSING = "localhost/noemata:missing"


def assert_untouched(team, pods):
    now = team.serving()
    assert uids(now) == uids(pods)
    assert [container_of(pod)["restartCount"] for pod in now] == [0] * len(pods)


def test_an_upgrade_never_runs_two_versions_and_an_older_image_stops_nothing(team):
    team.deploy(workspace_resource("web", folder_of("web")), replicas=2)
    first = team.wait_for_workspace("web")["status"]["revision"]
    with never_two_versions(team) as images:
        team.change(image=NEXT)
        upgraded = team.wait_for("Ready")
    assert images == [CURRENT, NEXT]
    assert (schema_version(upgraded), upgraded["status"]["image"]) == (SCHEMA_VERSION + 1, NEXT)
    team.until(lambda: team.wait_for_workspace("web")["status"]["revision"] != first, "the new image to publish")

    pods = team.serving()
    team.change(image=CURRENT)
    team.wait_for("NewerRecord", saying="roll forward")
    assert_untouched(team, pods)
    team.expect_alert("web-1")


def test_a_spec_that_cannot_run_leaves_the_pods_running_and_still_repaired(team):
    team.deploy()
    pods = team.serving()

    team.change(image=MISSING)
    team.wait_for("ImagePullFailed", saying=MISSING)
    assert_untouched(team, pods)

    [sessions] = team.clickhouse.sql(f"SHOW TABLES FROM {team.store} LIKE '%session%'").split()
    team.clickhouse.sql(f"CREATE TABLE {team.data}.{sessions} (id String) ENGINE = MergeTree ORDER BY id")
    team.change(image=NEXT, server={"sessionsDatabase": team.data})
    team.wait_for("LegacyLayout", saying=sessions)
    assert_untouched(team, pods)

    team.change(image=PATCH, server=None, schedulerPods={"volumeMounts": [{"name": "absent", "mountPath": "/x"}]})
    team.wait_for("ChildRefused", saying="absent")
    assert_untouched(team, pods)

    team.change(schedulerPods={"volumeMounts": None, "serviceAccountName": "nobody"})
    team.wait_for("ChildRefused", saying="nobody")
    assert_untouched(team, pods)

    team.clickhouse.sql(f"DROP DATABASE {team.store} SYNC")
    [pod] = team.wait_for_new_pods(pods)
    assert pod["spec"]["containers"][0]["image"] == CURRENT


def test_a_failed_upgrade_brings_the_old_pods_back(team):
    team.deploy()
    with never_two_versions(team) as images:
        pods = team.serving()
        team.change(image=NEXT, jobPods=variables(FAIL_ON="schema upgrade"))
        team.wait_for_new_pods(pods)
        failed = team.wait_for("SchemaJobFailed", saying="upgrade")
        assert (failed["status"]["image"], schema_version(failed)) == (CURRENT, SCHEMA_VERSION)

        pods = team.serving()
        team.change(image=PATCH, jobPods=None, schedulerPods=variables(FAIL_ON="serve"))
        team.wait_for("StartFailed", saying=f"{CURRENT} is back")
        team.wait_for_new_pods(pods)
    # On a slow machine, the next attempt may have begun.
    assert images[:3] == [CURRENT, PATCH, CURRENT]


def test_a_spec_that_changes_during_an_upgrade(team):
    team.deploy()
    with Pause("schema upgrade") as pause, never_two_versions(team) as images:
        team.change(image=NEXT, jobPods=pause.settings)
        wait_for_running_upgrade(team)
        assert condition(team.wait_for("UpgradingSchema"), "SchemaReady")["status"] == "False"
        assert team.pods() == []

        # Too late to go back: once the record is written, only the image that wrote it can run.
        team.change(image=CURRENT)
        team.wait_for("UpgradingSchema")
        twins = [{"type": "stdout", "name": "same"}] * 2
        team.change(workflows={"delivery": {"destinations": twins}})
        team.wait_for("InvalidSpec", saying="same name")
        pause.go_on()
        pods = team.until(team.serving, "the upgraded image to start")
        team.change(workflows={"delivery": None})
        team.wait_for("NewerRecord")

        team.change(image=NEXT)
        team.wait_for("Ready")
        assert_untouched(team, pods)
    assert images == [CURRENT, NEXT]


def test_retention_changes_with_no_gap_and_a_later_deployment_cannot_change_it_back(team):
    team.deploy()
    old = team.serving()
    with team.stack.api.watching("Deployment", team.namespace) as changes:
        team.change(fileStore={"runRetentionDays": 30})
        team.wait_for("Ready")
        team.wait_for_new_pods(old)
    assert all(each["spec"]["replicas"] == 1 and each["status"]["readyReplicas"] >= 1 for _, each in changes)
    tables = f"SELECT countIf(engine_full LIKE '%Day(30)%') FROM system.tables WHERE database = '{team.store}'"
    kept_for_30_days = team.clickhouse.sql(tables)
    assert kept_for_30_days != "0"

    twin = team.deployment("twin", fileStore={"runRetentionDays": 30})
    team.kubectl.apply(twin, team.deployment("later", namespace="later", replicas=0))
    team.wait_for("NamespaceConflict", "twin", saying=f"{team.namespace}/prod")
    team.wait_for("RetentionConflict", "later", saying=f"{team.namespace}/prod")
    assert team.clickhouse.sql(tables) == kept_for_30_days
    assert [job["metadata"]["name"] for job in team.find("Job")] == ["prod-schema"]

    team.change("later", fileStore={"runRetentionDays": 30})
    team.wait_for("Ready", "later")
    team.wait_for("Ready")
