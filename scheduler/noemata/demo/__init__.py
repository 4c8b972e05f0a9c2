"""The example workflows, and generated OpenTelemetry data with an incident for them to find."""
