"""What a workflow has committed: its record, its payloads and its unsent events."""
