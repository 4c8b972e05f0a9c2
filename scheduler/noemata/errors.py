"""The released home of these names, kept so that extensions still import them."""

from noemata.support.errors import NoemataError, SchemaOutdatedError, SchemaRefusedError, UsageError

__all__ = ["NoemataError", "SchemaOutdatedError", "SchemaRefusedError", "UsageError"]
