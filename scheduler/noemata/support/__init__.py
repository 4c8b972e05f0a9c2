"""Plumbing that knows nothing of alerts."""
