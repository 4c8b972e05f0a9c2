"""What an alert is: its identity, its life cycle and its events."""
