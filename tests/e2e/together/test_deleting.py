from tests.e2e.team import folder_of, workspace_resource


def test_foreground_deletion_waits_for_the_pods_and_then_the_alerts_resolve(team):
    alertmanager, label = team.stack.alertmanager, {"team": team.namespace}
    team.breach("web-1")
    delivery = {"destinations": [alertmanager.destination()]}
    team.deploy(workspace_resource("web", folder_of("web", labels=label)), workflows={"delivery": delivery})
    team.until(lambda: alertmanager.alerts(**label), "the alert")

    team.kubectl("delete", "nmd/prod", "--cascade=foreground", "--timeout=4m")
    assert team.pods() == []
    team.until(lambda: not alertmanager.alerts(**label), "the alert to end")
    team.kubectl("wait", "--for=condition=Complete", "job/prod-resolve", "--timeout=4m")
