"""The one path that evaluates a workflow, whoever asks."""
