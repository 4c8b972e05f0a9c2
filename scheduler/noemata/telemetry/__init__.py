"""Logs, metrics and run history."""
