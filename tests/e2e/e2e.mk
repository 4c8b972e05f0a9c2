# One node serves both steps: scenarios that keep to a namespace overlap, and those that disturb the operator follow.
E2E_STEPS = sh -c '$(PYTEST) -n 4 --dist worksteal tests/e2e/together && $(PYTEST) tests/e2e/alone'

e2e: $(VENV)/.test tools
	$(TIMED) $(BIN)/python -m tests.e2e.stack $(E2E_STEPS)

e2e-kind: $(VENV)/.test
	$(TIMED) $(BIN)/python -m tests.e2e.stack --kind $(E2E_STEPS)
