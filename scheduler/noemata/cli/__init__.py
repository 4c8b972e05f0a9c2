"""The `noemata` command: parse, wire, print."""
