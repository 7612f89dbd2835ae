"""Find a fleet's regressions over many runs, for `orch history`. docs/history.md has the method."""
