"""Proves that an operator with nothing to do writes nothing."""

import json
from datetime import UTC, datetime, timedelta

from noemata_operator.reconciler import RESYNC_SECONDS


def assert_only_the_lease_is_written(team, names):
    """For longer than the time between passes, and through a pass of each deployment, by the API server's audit log."""
    # A revision shows before its Job ends, and noting that end is the last write of a start.
    team.until(lambda: team.get("NoemataDeployment", "prod")["status"]["publishing"].get("job"), "the Job to end")
    start, end = datetime.now(UTC), datetime.now(UTC) + timedelta(seconds=RESYNC_SECONDS + 5)
    offset = team.stack.audit_log.read_bytes().rfind(b"\n") + 1

    def after_a_pass_of_each():
        with team.stack.audit_log.open("rb") as log:
            log.seek(offset)
            lines = [json.loads(line) for line in log if line.endswith(b"\n")]
        requests = [each for each in lines if datetime.fromisoformat(each["requestReceivedTimestamp"]) > start]
        # A pass reads the Service as one of its last steps.
        read = {each["objectRef"].get("name") for each in requests if "/services/" in each["requestURI"]}
        return datetime.now(UTC) > end and read >= {f"{name}-scheduler" for name in names} and requests

    requests = team.until(after_a_pass_of_each, "a pass of each deployment", interval=3)
    writes = [request for request in requests if request["verb"] not in ("get", "list", "watch")]
    assert {request["objectRef"]["resource"] for request in writes} == {"leases"}
