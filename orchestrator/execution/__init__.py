"""From a request to a plan, and from the plan to launches."""
