"""A workspace on disk, and the `noemata` command in it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from noemata.config import load_config
from tests.harness.processes import PATIENCE


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("NOEMATA_")}


class Workspace:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.config_path = self.folder / "noemata.json"

    def write(self, files):
        """Write each file from bytes or as JSON; None deletes it."""
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                # A running scheduler must never see half a file.
                partial = path.with_name("partial.tmp")
                partial.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
                partial.replace(path)
        return self

    def configure(self, **config):
        return self.write({"noemata.json": config})

    @property
    def config(self):
        return load_config(self.config_path)

    def command(self, *words):
        return [sys.executable, "-m", "noemata", "--config", str(self.config_path), *map(str, words)]

    def noemata(self, *words, status=0, env=None, input=""):
        """Run a command, and check its exit status and that it printed no traceback."""
        done = subprocess.run(
            self.command(*words),
            env=clean_environment() | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def jsonl(self, *words, **options):
        return [json.loads(line) for line in self.noemata(*words, "--output", "jsonl", **options).stdout.splitlines()]
