"""The one place that builds the adapters for a config, and wires them together."""
