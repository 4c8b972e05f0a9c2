# The e2e and e2e-kind targets.
