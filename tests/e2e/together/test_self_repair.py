import json

from tests.e2e.team import folder_of, login, uids, workspace_resource
from tests.harness.statuses import condition


def test_children_are_put_back_unless_suspended(team):
    team.deploy(replicas=0)
    kinds = ("Deployment", "Service", "PodDisruptionBudget")

    def specs():
        found = {kind: (team.get(kind, "prod-scheduler") or {}).get("spec", {}) for kind in kinds}
        return found | {"Service": {field: found["Service"].get(field) for field in ("ports", "selector")}}

    made = specs()
    for edit in (
        ["set", "env", "deployment/prod-scheduler", "ADDED=1"],
        ["set", "image", "deployment/prod-scheduler", "noemata=localhost/other:1"],
        ["patch", "service/prod-scheduler", "--patch", json.dumps({"spec": {"selector": {"more": "1"}}})],
        ["patch", "pdb/prod-scheduler", "--patch", json.dumps({"spec": {"maxUnavailable": 0}})],
        ["delete", "deployment,service,pdb", "prod-scheduler"],
    ):
        team.kubectl(*edit)
        team.until(lambda: specs() == made, f"the repair after {edit}")

    team.change(suspend=True)
    team.wait_for("Suspended")
    team.kubectl("delete", "service", "prod-scheduler")
    team.kubectl("scale", "nmd/prod", "--replicas=1")
    team.wait_for("Suspended")
    assert (team.get("Service", "prod-scheduler"), team.pods()) == (None, [])

    team.change(suspend=False)
    team.wait_for("Ready")
    assert specs()["Service"] == made["Service"]
    scale = json.loads(team.kubectl("get", "nmd/prod", "--subresource=scale", "--output=json"))["status"]
    assert scale["replicas"] == len(team.find("Pod", scale["selector"])) == 1


def test_a_dropped_store_is_made_and_published_again(team):
    team.deploy(workspace_resource("web", folder_of("web")))
    team.expect_alert("before")
    pods, revision = team.serving(), team.wait_for_workspace("web")["status"]["revision"]

    team.clickhouse.sql(f"DROP DATABASE {team.store} SYNC")
    team.wait_for_new_pods(pods)
    team.until(lambda: team.wait_for_workspace("web")["status"]["revision"] != revision, "a new revision")
    team.expect_alert("after")

    # The record stays, so only the scheduler's exit can tell the operator.
    pods = team.serving()
    [sessions] = team.clickhouse.sql(f"SHOW TABLES FROM {team.store} LIKE '%session%'").split()
    team.clickhouse.sql(f"DROP TABLE {team.store}.{sessions} SYNC")
    team.wait_for_new_pods(pods)
    assert team.wait_for("Ready")["status"]["schema"]["lastExit"]
    assert team.clickhouse.sql(f"EXISTS {team.store}.{sessions}") == "1"


def test_a_store_restored_from_an_older_backup_is_brought_up_to_date(team):
    team.deploy(workspace_resource("web", folder_of("web")), replicas=0)
    team.wait_for_workspace("web")
    query = f"SELECT name FROM system.tables WHERE database = '{team.store}' AND name LIKE 'file%'"
    tables = team.clickhouse.sql(query).split()
    assert tables
    for table in tables:
        team.clickhouse.sql(f"CREATE TABLE {team.data}.{table} CLONE AS {team.store}.{table}")

    team.kubectl.apply(workspace_resource("web", folder_of("db")))
    team.change(fileStore={"scheduleStateRetentionDays": 30})
    team.wait_for("Ready")
    revision = team.wait_for_workspace("web")["status"]["revision"]

    for table in tables:
        team.clickhouse.sql(f"EXCHANGE TABLES {team.data}.{table} AND {team.store}.{table}")
    team.until(lambda: team.wait_for_workspace("web")["status"]["revision"] != revision, "a new revision")
    assert set(team.revision_files(team.wait_for("Ready")["status"]["revision"])) == set(folder_of("db"))
    assert team.stored_record().schedule_state_retention_days == 30


def test_a_new_server_secret_rolls_the_pods_and_a_wrong_one_does_not(team):
    team.deploy()
    pods = team.serving()

    wrong = login("server", "server")
    wrong["stringData"]["password"] += "\n"
    team.kubectl.apply(wrong)
    refused = team.wait_for("LoginRefused", saying="line break")
    assert condition(refused, "SchemaReady")["status"] == "Unknown"
    assert uids(team.pods()) == uids(pods)

    team.kubectl.apply(login("server", "rotated"))
    team.wait_for_new_pods(pods)
    team.wait_for("Ready")

    def announced(reason):
        return sum(event["reason"] == reason for event in team.find("Event"))

    # An Event follows its status.
    team.until(lambda: announced("Ready") >= 2, "the second Ready Event")
    assert (announced("LoginRefused"), announced("Ready")) == (1, 2)
