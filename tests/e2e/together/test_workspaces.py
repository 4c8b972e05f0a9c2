import json

from tests.e2e.team import FRAME, folder_of, threshold, workspace_resource


def test_with_apply_alone_an_alert_reaches_alertmanager_and_ends_with_its_workspace(team, workspace):
    alertmanager, label = team.stack.alertmanager, {"team": team.namespace}
    workspace.write({f"@frames/{path}": file for path, file in folder_of("web", labels=label).items()})
    team.kubectl("apply", "-f", "-", input=workspace.noemata("manifest", "--deployment=prod", "--name=web").stdout)
    team.wait_for_workspace("web", "DeploymentNotFound")

    team.breach("web-1")
    team.kubectl.apply(team.deployment(workflows={"delivery": {"destinations": [alertmanager.destination()]}}))
    team.kubectl("wait", "--for=condition=Ready", "nmd/prod", "nmw/web", "--timeout=4m")
    [alert] = team.until(lambda: alertmanager.alerts(**label), "the alert")
    assert (alert["labels"]["alertname"], alert["labels"]["Host"]) == ("web", "web-1")

    revision = team.wait_for_workspace("web")["status"]["revision"]
    team.connect(workspace)
    for command in (["publish"], ["rollback", revision]):
        assert f"{team.namespace}/prod" in workspace.noemata(*command, status=1).stderr

    team.kubectl("delete", "nmw", "web")
    team.until(lambda: not alertmanager.alerts(**label), "the alert to end")
    workspace.noemata("publish")


def test_workspaces_make_one_revision_and_a_bad_one_holds_up_no_other(team):
    def published():
        revision = team.wait_for("Ready")["status"]["revision"]
        return team.revision_files(revision)

    team.deploy(workspace_resource("web", folder_of("web")), workspace_resource("db", folder_of("db")), replicas=0)
    revisions = {team.wait_for_workspace(name)["status"]["revision"] for name in ("web", "db")}
    assert len(revisions) == 1
    first = published()
    assert set(first) == {*folder_of("web"), *folder_of("db")}

    team.kubectl.apply(
        workspace_resource("web", folder_of("web", windwo="5m")),
        workspace_resource("db", folder_of("db", above=7)),
        workspace_resource("thief", {"db/index.frame.json": FRAME | {"title": "Mine"}, "x.frame.json": FRAME}),
    )
    field = "@frames/web/index.workflows.json: web.execute.@detector/threshold.windwo"
    team.wait_for_workspace("web", "InvalidFiles", saying=field)
    team.wait_for_workspace("thief", "PathClash", saying="db/index.frame.json: NoemataWorkspace db")
    team.wait_for_workspace("db")
    assert published() == first | {"db/index.workflows.json": {"db": threshold(above=7)}}

    team.kubectl("delete", "nmw", "db")
    team.wait_for_workspace("thief")
    assert set(published()) == {*folder_of("web"), "db/index.frame.json", "x.frame.json"}
    assert "InvalidFiles" in team.kubectl("get", "nmw", "web")
    assert "Warning" in json.dumps([event for event in team.find("Event") if event["reason"] == "PathClash"])
