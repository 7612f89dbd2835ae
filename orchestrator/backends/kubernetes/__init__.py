"""Runs launches in pods, through the user's own kubectl. Nothing here is imported by any other runtime."""
