"""Python packages: locking them, installing them with uv, and checking what was installed."""
