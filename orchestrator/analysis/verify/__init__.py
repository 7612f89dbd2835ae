"""Audit a run for `orch verify`. Each audit is a function from a run to its deviations."""
