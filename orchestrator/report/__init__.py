"""Render a run's report in any format. All show the same summary, and a run always gives the same bytes."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.errors import UnknownNameError

if TYPE_CHECKING:
    from orchestrator.results.reader import Run

# Each is a module and its function, imported when asked for.
FORMATS = {
    "text": ("text", "render"),
    "md": ("markdown", "render"),
    "html": ("html", "render"),
    "csv": ("export", "render_csv"),
    "json": ("export", "render_json"),
    "junit": ("junit", "render"),
}


def render(run: Run, format: str = "text") -> str:
    """Return a run's report in one of the `FORMATS`."""
    return renderer(format)(run)


def renderer(format: str) -> Callable[[Run], str]:
    """Import and return the function that renders a format."""
    if format not in FORMATS:
        raise UnknownNameError("format", format, FORMATS)
    module, function = FORMATS[format]
    return getattr(import_module(f"{__name__}.{module}"), function)
