"""`noemata serve` as a process."""

import json
import signal
import subprocess
import urllib.error
import urllib.request

from tests.harness.metrics import Scrape
from tests.harness.processes import PATIENCE, Server
from tests.harness.workspaces import clean_environment


class SchedulerProcess(Server):
    """Its events and logs are kept in `folder`, also over a restart. `words` is the command."""

    def __init__(self, folder, workspace, words=("serve",), env=None):
        super().__init__(folder)
        self.workspace = workspace
        self.words = words
        self.env = env or {}
        self.output = self.folder / "events.jsonl"

    def command(self):
        return self.workspace.command(*self.words)

    def spawn(self):
        env = clean_environment() | {"NOEMATA_SERVER__PORT": str(self.port)} | self.env
        with self.log.open("ab") as log, self.output.open("ab") as output:
            return subprocess.Popen(self.command(), env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=log)

    def ready(self):
        return self.status("/readyz") == 200

    def status(self, path):
        try:
            with urllib.request.urlopen(self.url + path, timeout=PATIENCE) as reply:
                return reply.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None

    def terminate(self):
        """Stop it as a supervisor would, and return its exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def events(self):
        return _whole_lines(self.output)

    def logs(self):
        return _whole_lines(self.log)

    def scrape(self):
        with urllib.request.urlopen(f"{self.url}/metrics", timeout=PATIENCE) as reply:
            return reply.read().decode()

    def samples(self):
        return Scrape(self.scrape()).samples

    def metric(self, name, **labels):
        return Scrape(self.scrape()).value(name, **labels)

    def runs(self, outcome="succeeded", **labels):
        return self.metric("noemata_workflow_runs_total", outcome=outcome, **labels) or 0


def _whole_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1] if line.startswith(b"{")]
