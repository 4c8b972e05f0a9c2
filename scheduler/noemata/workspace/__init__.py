"""Turns a workspace's files into a catalog of resolved workflows."""
