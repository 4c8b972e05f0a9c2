"""`resolve_all`, which the operator runs once a deployment's pods are gone."""

from tests.harness.alertmanager import Alertmanager
from tests.harness.levels import check
from tests.harness.processes import wait_until
from tests.harness.workspaces import Workspace


def test_it_resolves_every_alert_but_only_once_no_scheduler_runs(deploy, levels, workspace, start, tmp_path):
    levels.set(9)
    with Alertmanager(tmp_path / "alertmanager") as alertmanager:
        deploy({"a": check(), "b": check()}, alertmanager.destination(), {"type": "stdout"})
        scheduler = start()
        wait_until(lambda: len(alertmanager.alerts()) == 2, "the alerts")

        assert "still runs" in Workspace(workspace.folder).noemata("resolve_all", status=1).stderr
        assert scheduler.terminate() == 0
        assert len(alertmanager.alerts()) == 2

        port = {"NOEMATA_SERVER__PORT": str(scheduler.port)}
        output = Workspace(workspace.folder).noemata("resolve_all", env=port).stdout
        assert (alertmanager.alerts(), output.count('"reason":"removed"')) == ([], 2)

        start()
        wait_until(lambda: len(alertmanager.alerts()) == 2, "a successor to page again")
