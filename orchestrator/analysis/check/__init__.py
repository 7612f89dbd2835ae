"""Check a run against a contract, for `orch check`."""
