"""Run launches in Kubernetes pods, through the user's own kubectl. No other runtime imports this package."""
