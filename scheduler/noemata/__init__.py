"""Noemata's workflow scheduler: SQL checks over ClickHouse that remember state and emit events."""

from importlib.metadata import version

__version__ = version("noemata")
