"""The project's image, built from its Dockerfile with no registry, and two later releases made from it."""

import os
import subprocess
from pathlib import Path

from tests.harness.node import run
from tests.harness.processes import REPOSITORY

BASE = "localhost/python-base:1"
CURRENT = "localhost/noemata:current"
# The same schema version as CURRENT, and a higher one. Both take the faults of FAULTY_ENTRY_POINT.
PATCH = "localhost/noemata:patch"
NEXT = "localhost/noemata:next"

# FAIL_ON and PAUSE_ON are words of a command line. A paused command goes on when PAUSE_UNTIL, HOST/PORT, listens.
FAULTY_ENTRY_POINT = """#!/bin/bash
if [[ $PAUSE_ON && " $* " == *" $PAUSE_ON "* ]]; then
  until (exec 3<> "/dev/tcp/$PAUSE_UNTIL") 2> /dev/null; do sleep 0.3; done
fi
[[ $FAIL_ON && " $* " == *" $FAIL_ON "* ]] && exit 1
exec noemata "$@"
"""
RAISE_SCHEMA_VERSION = (
    "cd /opt/noemata/lib/python3*/site-packages/noemata/schema"
    " && sed -i -E 's/^SCHEMA_VERSION.*=.*[0-9]$/& + 1/' record.py && grep -q '^SCHEMA_VERSION.* + 1$' record.py"
)


def build_images(folder):
    """Return an archive of all three, which share their layers."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    _make_base(folder)
    context = os.environ.get("NOEMATA_TEST_IMAGE_CONTEXT", REPOSITORY)
    run("buildah", "build", "--layers", "--isolation=chroot", f"--build-arg=BASE_IMAGE={BASE}", "-t", CURRENT, context)
    entry_point = folder / "faulty"
    entry_point.write_text(FAULTY_ENTRY_POINT)
    for image, change in ((PATCH, "true"), (NEXT, RAISE_SCHEMA_VERSION)):
        container = run("buildah", "from", "--pull-never", CURRENT).strip()
        run("buildah", "copy", "--chmod=755", container, entry_point, "/faulty")
        run("buildah", "run", "--isolation=chroot", "--user=0", container, "sh", "-c", change)
        run("buildah", "config", "--entrypoint", '["/faulty"]', container)
        run("buildah", "commit", "--rm", container, image)
    for image in (CURRENT, PATCH, NEXT):
        run("buildah", "push", "--compression-format=zstd", "--compression-level=1", image, f"oci:{folder}/oci:{image}")
    run("tar", "-C", folder / "oci", "-cf", folder / "images.tar", ".")
    return folder / "images.tar"


def _make_base(folder):
    if subprocess.run(["buildah", "inspect", "--type=image", BASE], capture_output=True).returncode == 0:
        return
    sources = [Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list")]
    run(
        "mmdebstrap",
        "--quiet",
        "--variant=essential",
        "--include=python3,python3-venv,python-is-python3,ca-certificates",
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
