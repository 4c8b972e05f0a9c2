"""A real Alertmanager, with clustering off."""

import json
import urllib.request

from tests.harness.processes import PATIENCE, Server


class Alertmanager(Server):
    """With `receiver`, a URL, it notifies that webhook of each alert at once. It forgets its alerts when it stops."""

    def __init__(self, folder, receiver=None, **where):
        super().__init__(folder, **where)
        self.receiver = receiver

    def command(self):
        hooks = [{"url": self.receiver, "send_resolved": True}] if self.receiver else []
        config = {
            "route": {"receiver": "test", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "test", "webhook_configs": hooks}],
        }
        (self.folder / "config.yml").write_text(json.dumps(config))
        return [
            "prometheus-alertmanager",
            f"--config.file={self.folder}/config.yml",
            f"--storage.path={self.folder}/data",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]

    def ready(self):
        try:
            self.alerts()
        except OSError:
            return False
        return True

    def alerts(self, **labels):
        """The alerts that have not ended, and that have these labels."""
        with urllib.request.urlopen(f"{self.url}/api/v2/alerts", timeout=PATIENCE) as reply:
            return [alert for alert in json.load(reply) if labels.items() <= alert["labels"].items()]

    def destination(self, **options):
        """An entry of `workflows.delivery.destinations`."""
        return {"type": "alertmanager", "urls": [self.url], **options}
