"""Pure folds from rows and state to new state and events: no I/O and no clock."""
