"""The run folder, and every figure and verdict that is derived from it."""
