"""Define the `orch` command. Each subcommand has a file, which parses its options, calls one function and prints."""
