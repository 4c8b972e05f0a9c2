"""What someone on call asks of a deployment: its health, its runs, its revisions, and what is wrong with it."""
