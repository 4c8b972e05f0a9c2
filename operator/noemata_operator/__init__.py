"""Noemata's Kubernetes operator."""
