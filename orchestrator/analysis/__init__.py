"""Compare finished runs, check them against a contract, audit them, and find regressions over time."""
