"""Whether a machine is ready: what is wrong with it, and what to do about each thing."""

from orchestrator.doctor.quick import preflight

__all__ = ["preflight"]
