"""The `orch` command: a file for each subcommand, which parses, calls and prints."""
