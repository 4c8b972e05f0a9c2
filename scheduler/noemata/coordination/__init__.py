"""Small values that change only by compare-and-set."""
