"""Decides what runs when, and runs it."""
