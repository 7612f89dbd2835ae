"""Rank runs against each other, for `orch compare`."""
