"""Turns a view and a query description into SQL text."""
