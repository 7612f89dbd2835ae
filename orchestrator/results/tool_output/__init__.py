"""Parse metrics from a tool's output on the host, so that an audit can parse them again."""
