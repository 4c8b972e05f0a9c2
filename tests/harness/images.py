"""python -m tests.harness.images FOLDER: the project's image, built from its Dockerfile with no registry.

The last release and two later ones are thin layers on it.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness.node import run
from tests.harness.processes import REPOSITORY

BASE = "localhost/python-base:2"
CURRENT = "localhost/noemata:current"
# The same schema version as CURRENT, and a higher one. Both take the faults of FAULTY_ENTRY_POINT.
PATCH = "localhost/noemata:patch"
NEXT = "localhost/noemata:next"
# The source of the last release, from Git's history, on CURRENT's dependencies.
RELEASED = "localhost/noemata:released"
RELEASED_COMMIT = "8db6d2c"

# FAIL_ON and PAUSE_ON are words of a command line. A paused command goes on when PAUSE_UNTIL, HOST/PORT, listens.
# With REPORT, a schema Job reports that, and Python never starts.
FAULTY_ENTRY_POINT = """#!/bin/bash
if [[ $PAUSE_ON && " $* " == *" $PAUSE_ON "* ]]; then
  until (exec 3<> "/dev/tcp/$PAUSE_UNTIL") 2> /dev/null; do sleep 0.3; done
fi
[[ $FAIL_ON && " $* " == *" $FAIL_ON "* ]] && exit 1
[[ $REPORT && " $* " == *" schema "* ]] && echo "$REPORT" > /dev/termination-log && exit 0
exec noemata "$@"
"""
IN_PACKAGES = "cd /opt/noemata/lib/python3*/site-packages"
RAISE_SCHEMA_VERSION = (
    f"{IN_PACKAGES}/noemata/schema"
    " && sed -i -E 's/^SCHEMA_VERSION.*=.*[0-9]$/& + 1/' record.py && grep -q '^SCHEMA_VERSION.* + 1$' record.py"
)
PUT_BACK_RELEASE = (
    f"{IN_PACKAGES} && rm -r noemata noemata_operator && tar -xf /added --strip-components=1"
    " && python -m compileall -q noemata noemata_operator"
)


def build_images(folder):
    """Return an archive of all four, which share their layers."""
    folder = Path(folder).absolute()
    folder.mkdir(parents=True)
    _make_base(folder)
    context = os.environ.get("NOEMATA_TEST_IMAGE_CONTEXT", REPOSITORY)
    run("buildah", "build", "--layers", "--isolation=chroot", f"--build-arg=BASE_IMAGE={BASE}", "-t", CURRENT, context)
    entry_point, release = folder / "faulty", folder / "release.tar"
    entry_point.write_text(FAULTY_ENTRY_POINT)
    run("git", "-C", REPOSITORY, "archive", f"--output={release}", RELEASED_COMMIT, "scheduler", "operator")
    _derive(PATCH, entry_point, "true", "/added")
    _derive(NEXT, entry_point, RAISE_SCHEMA_VERSION, "/added")
    _derive(RELEASED, release, PUT_BACK_RELEASE, "noemata")
    for image in (CURRENT, PATCH, NEXT, RELEASED):
        run("buildah", "push", "--compression-format=zstd", "--compression-level=1", image, f"oci:{folder}/oci:{image}")
    run("tar", "-C", folder / "oci", "-cf", folder / "images.tar", ".")
    shutil.rmtree(folder / "oci")
    return folder / "images.tar"


def _derive(image, added, change, entry_point):
    container = run("buildah", "from", "--pull-never", CURRENT).strip()
    run("buildah", "copy", "--chmod=755", container, added, "/added")
    run("buildah", "run", "--isolation=chroot", "--user=0", container, "sh", "-c", change)
    run("buildah", "config", "--entrypoint", f'["{entry_point}"]', container)
    run("buildah", "commit", "--rm", container, image)


def _make_base(folder):
    if subprocess.run(["buildah", "inspect", "--type=image", BASE], capture_output=True).returncode == 0:
        return
    sources = [Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list")]
    run(
        "mmdebstrap",
        "--quiet",
        "--variant=essential",
        "--include=python3,python3-venv,python-is-python3,ca-certificates,libstdc++6",
        '--aptopt=Acquire::Check-Valid-Until "false"',
        '--aptopt=Acquire::Check-Date "false"',
        "bookworm",
        folder / "root.tar",
        next(filter(Path.exists, sources)),
    )
    container = run("buildah", "from", "scratch").strip()
    run("buildah", "add", container, folder / "root.tar", "/")
    # pip inside the build trusts what this machine trusts.
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    run("buildah", "copy", container, bundle, bundle)
    run("buildah", "config", f"--env=PIP_CERT={bundle}", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
    run("buildah", "commit", "--rm", container, BASE)
    (folder / "root.tar").unlink()


if __name__ == "__main__":
    build_images(sys.argv[1])
