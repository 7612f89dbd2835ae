"""Lock Python packages, install them with uv, and check what was installed."""
