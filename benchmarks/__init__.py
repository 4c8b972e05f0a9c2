"""Measurements of the real programs against real servers. `make bench` runs them."""
