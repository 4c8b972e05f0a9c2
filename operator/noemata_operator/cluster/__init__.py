"""Adapters for Kubernetes and for the file store."""
