"""The `noemata` command inside the test's own process, which spares the second that starting Python takes."""

import asyncio
import io
import json
import logging
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import pytest

from noemata.cli.main import main
from tests.harness.workspaces import Workspace, clean_environment


class _Typed(io.TextIOWrapper):
    def isatty(self):
        return True


def _needs_a_process(words, env):
    """A server takes over signals, Python reads its variables at start, and threads share the standard streams."""
    serves = words[:1] in (("serve",), ("up",))
    for_python = any(name.startswith(("PYTHON", "LC_", "LANG")) for name in env)
    return serves or for_python or threading.current_thread() is not threading.main_thread()


@contextmanager
def _logging_put_back():
    root, ours = logging.getLogger(), logging.getLogger("noemata")
    levels = root.level, ours.level
    with mock.patch.object(root, "handlers", []):
        try:
            yield
        finally:
            for handler in root.handlers:
                handler.close()
            logging.captureWarnings(False)
            root.setLevel(levels[0])
            ours.setLevel(levels[1])


def _outside_the_event_loop(command):
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(command).result()
    return command()


class InProcessWorkspace(Workspace):
    def noemata(self, *words, status=0, env=None, input="", terminal=False):
        """`terminal` makes standard input seem to be one. An error that would print a traceback is raised."""
        if _needs_a_process(words, env or {}):
            return super().noemata(*words, status=status, env=env, input=input)
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            mock.patch.object(sys, "argv", ["noemata", "--config", str(self.config_path), *map(str, words)]),
            mock.patch.object(
                sys, "stdin", (_Typed if terminal else io.TextIOWrapper)(io.BytesIO(input.encode()), "utf-8")
            ),
            mock.patch.dict(os.environ, clean_environment() | (env or {}), clear=True),
            _logging_put_back(),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as ended,
        ):
            _outside_the_event_loop(main)
        done = SimpleNamespace(stdout=out.buffer.getvalue().decode(), stderr=err.buffer.getvalue().decode())
        assert (ended.value.code or 0) == status, f"exit {ended.value.code}\n{done.stdout}\n{done.stderr}"
        return done

    def read(self, name):
        return json.loads((self.folder / name).read_bytes())
