"""Takes events to their destinations, without ever blocking a run."""
