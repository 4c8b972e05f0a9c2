"""The released home of these names, kept so that extensions still import them."""

from noemata.alerts.events import Event

__all__ = ["Event"]
