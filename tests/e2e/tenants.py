"""A team's own namespace, database and ClickHouse user, beside a scenario's deployment."""

from tests.e2e.team import FRAME, Team, threshold, workspace_resource

FILES = {"index.frame.json": FRAME, "index.workflows.json": {"hot": threshold()}}


class Tenant(Team):
    """Its user may read only the databases whose names start with `team_NAME`."""

    def __init__(self, platform, name):
        super().__init__(platform.stack, f"team-{name}")
        self.platform, self.name, self.user = platform, name, f"team_{name}"
        self.data = f"{self.user}_{self.data}"
        self.set_up()
        platform.tenants.append(self)

    def declared(self, **fields):
        """An entry of `spec.teams`."""
        usual = {"name": self.name, "querySecretRef": {"name": f"ch-{self.name}"}, "database": self.data}
        return usual | {"labels": {"team": self.namespace}} | fields

    def publish(self, name, files, **fields):
        resource = workspace_resource(name, files)
        resource["spec"]["deploymentRef"]["namespace"] = self.platform.namespace
        resource["spec"] |= fields
        self.kubectl.apply(resource)

    def alerts(self, **labels):
        return self.stack.alertmanager.alerts(team=self.namespace, **labels)
