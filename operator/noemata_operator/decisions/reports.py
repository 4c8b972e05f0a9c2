"""Reads what a schema Job left as its termination message."""

from dataclasses import dataclass

from pydantic import ValidationError

from noemata.schema.record import SchemaRecord
from noemata.schema.report import Report
from noemata_operator.decisions.world import JobView
from noemata_operator.resources.fields import Json
from noemata_operator.resources.status import Obstacle, Verdict

_VERDICTS: dict[str, Verdict] = {"matches": "Matches", "upgraded": "Matches", "needs_upgrade": "NeedsUpgrade"}
# These need a person. Any other failure may pass.
_ADVICE = {
    "NewerRecord": "Set spec.image to the release that wrote the record, or a later one.",
    "LegacyLayout": "Nothing was changed. Migrate or drop the old tables by hand.",
    "MissingGrant": "The admin user is the one in the Secret of spec.clickhouse.adminSecretRef.",
    "LoginRefused": "Correct the Secret of spec.clickhouse.adminSecretRef.",
    "KeeperMismatch": "spec.keeper must name the Keeper and the path prefix that ClickHouse uses.",
    "InvalidConfig": "Correct the spec, or use an image that knows its fields.",
}


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict
    record: Json


def comparable(record: SchemaRecord) -> Json:
    return record.model_dump(mode="json", exclude={"written_by"})


def read_report(job: JobView) -> Finding | Obstacle:
    if job.obstacle:
        return job.obstacle
    try:
        report = Report.model_validate_json(job.message)
    except ValidationError:
        return Obstacle(
            reason="SchemaJobFailed",
            message=f"The schema {job.mode} exited with status {job.exit_code} and no report. It will be tried again; "
            "its Job's log may say why.",
        )
    verdict = _VERDICTS.get(report.outcome)
    if verdict and report.record:
        return Finding(verdict, comparable(report.record))
    advice = _ADVICE.get(report.reason)
    return Obstacle(
        reason=report.reason if advice else "SchemaJobFailed",
        message=f"The schema {job.mode} failed: {report.message.rstrip('.;')}. {advice or 'It will be tried again.'}",
        stalled=advice is not None,
    )
