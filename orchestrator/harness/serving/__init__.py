"""Benchmark any server with OpenAI's completions API: start the server, and sweep the load on it.

It needs only the standard library. docs/serving.md has the method.
"""

from orchestrator.harness.serving.settings import Settings
from orchestrator.harness.serving.sweep import serve

__all__ = ["Settings", "serve"]
