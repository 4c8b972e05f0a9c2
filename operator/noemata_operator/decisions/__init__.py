"""Pure functions from what was observed to what to do next. They have no clock and do no I/O."""
