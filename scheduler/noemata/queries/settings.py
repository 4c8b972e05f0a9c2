"""The settings of a workflow's query, which make it read-only, bounded, and the same on every server."""

from noemata.clickhouse.database import ClickHouseError, Settings
from noemata.clickhouse.whole_answers import WHOLE_ANSWERS
from noemata.config.model import Limits

# These keep a result, and what it decodes to, inside a pod of 1 GiB. A step's rows arrive twice, so they count twice.
MAX_GROUPS_BYTES = 128 * 1024 * 1024
MAX_ROWS_BYTES = 256 * 1024 * 1024
TOO_MANY_ROWS_OR_BYTES = 396
# It travels in the URL, which proxies keep short.
MAX_COMMENT_BYTES = 2000

COMMON: Settings = {
    # Not 1, which a profile that already has 2 would refuse. A SETTINGS clause is refused before it gets here.
    "readonly": 2,
    "cancel_http_readonly_queries_on_client_close": 1,
    "max_query_size": 16 * 1024 * 1024,
    "max_result_bytes": MAX_GROUPS_BYTES,
    **WHOLE_ANSWERS,
    # These decide what a scalar named like a column means.
    "enable_analyzer": 1,
    "prefer_column_name_to_alias": 0,
    # These decide how a group's key is written, and so are part of the format of stored state.
    "date_time_output_format": "iso",
    "enable_named_columns_in_function_tuple": 0,
    "output_format_json_escape_forward_slashes": 0,
    "output_format_json_quote_64bit_floats": 0,
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_quote_decimals": 0,
    "output_format_json_quote_denormals": 1,
}
# A path of a JSON column is Dynamic. 24.8 does not know these, so they are sent once a server has asked for one.
DYNAMIC_KEYS: Settings = {"allow_suspicious_types_in_group_by": 1, "allow_suspicious_types_in_order_by": 1}
OVER_NO_ROWS: Settings = {"aggregate_functions_null_for_empty": 1}
# Compiling a hundred values to machine code takes ClickHouse over a second, and makes them no quicker.
SHARED: Settings = {"compile_aggregate_expressions": 0, "compile_expressions": 0}
STEP: Settings = {
    "max_result_bytes": MAX_ROWS_BYTES,
    # So that `view` has the columns that a detector would see.
    "asterisk_include_materialized_columns": 1,
    "asterisk_include_alias_columns": 1,
    "allow_suspicious_low_cardinality_types": 1,
}

_LIMITS = {"max_memory": "max_memory_usage", "max_bytes_to_read": "max_bytes_to_read", "max_threads": "max_threads"}


def limit_settings(deployment: Limits, workflow: Limits | None) -> Settings:
    """The lower of the two, for each limit that either sets."""
    chosen = {}
    for field, setting in _LIMITS.items():
        if values := [int(value) for limits in (deployment, workflow) if (value := getattr(limits, field, None))]:
            chosen[setting] = min(values)
    return chosen


def too_large(error: ClickHouseError, limit: int) -> ClickHouseError:
    """Says what to do about `max_result_bytes`. Any other error is given back as it is."""
    if error.code != TOO_MANY_ROWS_OR_BYTES or f"max bytes: {limit >> 20}.00 MiB" not in str(error):
        return error
    return ClickHouseError(too_large_message(limit), error.code)


def too_large_message(limit: int) -> str:
    return f"the query's result is over the limit of {limit >> 20} MiB; select fewer rows or columns"


def comment(refs: list[str]) -> str:
    """One ref a line, for as many as fit."""
    size = 0
    for index, ref in enumerate(refs):
        size += len(ref.encode()) + 1
        if index and size > MAX_COMMENT_BYTES:
            return "\n".join([*refs[:index], f"and {len(refs) - index} more"])
    return "\n".join(refs)
