"""The tables that a deployment needs, and their upgrade."""
