"""Intercept a step's heavy kernels, count their FLOPs, and recompute samples of their results in float64."""
