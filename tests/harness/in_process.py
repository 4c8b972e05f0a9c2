"""The `noemata` command inside the test's own process, which spares the second that starting Python takes."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import pytest

from noemata.cli.main import main
from tests.harness.workspaces import Workspace, clean_environment


class _Typed(io.StringIO):
    def isatty(self):
        return True


class InProcessWorkspace(Workspace):
    def noemata(self, *words, status=0, env=None, input="", terminal=False):
        """`terminal` makes standard input seem to be one. An error that would print a traceback is raised."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            mock.patch.object(sys, "argv", ["noemata", "--config", str(self.config_path), *map(str, words)]),
            mock.patch.object(sys, "stdin", (_Typed if terminal else io.StringIO)(input)),
            mock.patch.dict(os.environ, clean_environment() | (env or {}), clear=True),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        done = SimpleNamespace(stdout=out.buffer.getvalue().decode(), stderr=err.buffer.getvalue().decode())
        assert (ended.value.code or 0) == status, f"exit {ended.value.code}\n{done.stdout}\n{done.stderr}"
        return done

    def read(self, name):
        return json.loads((self.folder / name).read_bytes())
