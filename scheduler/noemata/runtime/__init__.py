"""Decides what runs when, and commits what a run found."""
