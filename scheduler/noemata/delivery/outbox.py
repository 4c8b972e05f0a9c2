"""The released home of these names, kept so that extensions still import them."""

from noemata.delivery.sender import Delivery

__all__ = ["Delivery"]
