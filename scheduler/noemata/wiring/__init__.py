"""Builds the adapters that a config asks for, and closes them."""

from noemata.wiring.storage import open_operations, open_store

__all__ = ["open_operations", "open_store"]
