"""Rule tests: `*.tests.json` files, which give rows and the events expected."""
