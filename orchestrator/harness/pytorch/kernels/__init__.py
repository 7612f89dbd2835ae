"""Catching the heavy kernels of a step, counting their work, and recomputing samples of their results."""
