"""Runs workflows' queries, read-only and within their limits."""
