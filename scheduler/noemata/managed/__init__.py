"""Publishes the union of a deployment's NoemataWorkspace resources. The operator runs this in a Job."""
