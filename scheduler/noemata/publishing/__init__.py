"""Revisions, and which of the operator's workspaces they accept."""
