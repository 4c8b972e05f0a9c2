"""The package, installed outside the checkout from a wheel and from a git URL.

Each new environment borrows this one's dependencies, so nothing is downloaded.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.harness.processes import PATIENCE, REPOSITORY
from tests.harness.workspaces import clean_environment

PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir")


def run(*words, cwd=None, status=0):
    env = {name: value for name, value in clean_environment().items() if not name.startswith(("PYTHON", "GIT_"))}
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a commit of the working tree would hold, so that a file which git ignores is missed here too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", ".gitignore", "scheduler", "operator"):
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for words in (("init", "-q"), ("add", "."), ("commit", "-q", "-m", "Test")):
        run(*git, *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, *PIP, "wheel", *OFFLINE, "--wheel-dir", folder, repository)
    [built] = folder.glob("*.whl")
    return built


def install(folder, source, *, embedded=True):
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        # An editable install of the checkout is a .pth file.
        ours = "noemata" in entry.name or entry.suffix == ".pth" or entry.name == "__pycache__"
        if not ours and (embedded or "chdb" not in entry.name):
            (packages / entry.name).symlink_to(entry)
    run(folder / "bin/python", *PIP, "install", "--no-compile", *OFFLINE, source)
    found = run(folder / "bin/python", "-c", "import noemata; print(noemata.__file__)", cwd=folder).stdout
    assert found.startswith(str(packages))
    return folder / "bin/noemata"


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_demo_and_init_work(kind, repository, wheel, tmp_path):
    noemata = install(tmp_path / "venv", wheel if kind == "wheel" else f"git+{repository.as_uri()}")
    events = map(json.loads, run(noemata, "demo", "--output", "jsonl", cwd=tmp_path).stdout.splitlines())
    assert {"firing", "resolved"} <= {event["kind"] for event in events}
    run(noemata, "init", "--yes", "--starters", "all", cwd=tmp_path)
    assert run(noemata, "test", "few requests", cwd=tmp_path).stderr == "1 passed\n"


def test_without_the_embedded_extra_init_works_and_what_needs_it_says_so(wheel, tmp_path):
    noemata = install(tmp_path / "venv", wheel, embedded=False)
    assert '"embedded" extra' in run(noemata, "init", "--yes", "--starters", "all", cwd=tmp_path).stderr
    for command in ("test", "demo"):
        error = run(noemata, command, cwd=tmp_path, status=2).stderr
        assert '"embedded" extra' in error
        assert "clickhouse.url" not in error or command == "demo"
