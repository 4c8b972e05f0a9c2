"""Which keys of a rendered config an image may be too old for."""

from collections.abc import Iterator

from noemata_operator.children.config import config_document
from noemata_operator.resources.deployment import DeploymentSpec

# Every image knows these, the keys of the first release. The list never grows.
_FIRST_KEYS = """
    admin_password admin_username bearer_token ca_file capacity clickhouse cluster concurrency database
    delivery destinations enabled endpoint env file file_store fs headers hold_for host hosts identity keeper
    limits log_format log_level max_bytes_to_read max_memory max_threads name namespace otlp_endpoint
    overflow password path_prefix port public_url resend_interval retry_for run_retention_days
    schedule_state_retention_days selection server session_duration sessions_database shared_scans signing_secret
    table telemetry timeout tls type url urls username workflows
"""


def newer_keys(spec: DeploymentSpec) -> list[str]:
    document = config_document(spec)
    # Only Keeper had a client certificate then.
    in_keeper = set(_keys_in(document.pop("keeper"))) - {"cert_file", "key_file"}
    return sorted(in_keeper.union(_keys_in(document)).difference(_FIRST_KEYS.split()))


def _keys_in(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _keys_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            if key not in ("headers", "body", "body_secrets"):
                yield from _keys_in(item)
