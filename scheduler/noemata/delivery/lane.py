"""The released home of these names, kept so that extensions still import them."""

from noemata.delivery.send_queue import RefusedError, Sink, UnavailableError

__all__ = ["RefusedError", "Sink", "UnavailableError"]
