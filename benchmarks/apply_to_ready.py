"""How long from `kubectl apply` to Ready, with the image present: `python -m benchmarks.apply_to_ready`, as root.

Each round applies a deployment of two replicas and a workspace, on a ClickHouse that has no file store yet.
"""

import statistics
import time

from tests.e2e.stack import attached
from tests.e2e.team import Team, folder_of, workspace_resource

ROUNDS = 3


def one_round(stack):
    team = Team(stack, "benchmark")
    team.set_up()
    started = time.monotonic()
    team.deploy(workspace_resource("web", folder_of("web")), replicas=2)
    team.wait_for_workspace("web")
    seconds = time.monotonic() - started
    team.kubectl("delete", "noemata", "--all", "--cascade=foreground")
    return seconds


def main():
    with attached() as stack:
        times = [one_round(stack) for _ in range(ROUNDS)]
    print(f"apply to Ready, {ROUNDS} rounds: median {statistics.median(times):.1f} s, slowest {max(times):.1f} s")


if __name__ == "__main__":
    main()
