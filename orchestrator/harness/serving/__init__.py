"""A benchmark of any server with OpenAI's completions API: it starts the server, and sweeps the load on it.

It needs only the standard library. docs/serving.md has the method.
"""

from orchestrator.harness.serving.settings import Settings
from orchestrator.harness.serving.sweep import serve

__all__ = ["Settings", "serve"]
