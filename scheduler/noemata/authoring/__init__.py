"""What an author of workflows uses: set-up, rule tests, and reports for people and for CI."""
