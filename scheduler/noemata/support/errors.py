"""Errors that a person can act on. The command line prints them without a traceback."""


class NoemataError(Exception):
    """Something failed or is invalid. The message says what, and holds no secret."""

    exit_status = 1


class UsageError(NoemataError):
    """The arguments or the config are wrong."""

    exit_status = 2


class SchemaOutdatedError(NoemataError):
    """`noemata schema upgrade` would mend this."""

    exit_status = 3


class SchemaRefusedError(NoemataError):
    """This binary cannot upgrade the store."""

    exit_status = 4


def describe(error: BaseException) -> str:
    """One line for a log or a run record. Only an unexpected error needs its type to make sense."""
    return str(error) if isinstance(error, NoemataError) else f"{type(error).__name__}: {error}".rstrip(": ")
