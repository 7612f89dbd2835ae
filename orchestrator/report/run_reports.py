"""Finish a run folder by writing its summary, reports and checksums."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from threading import Timer

from orchestrator.report import render, renderer
from orchestrator.results.checksums import write_checksums
from orchestrator.results.layout import SUMMARY
from orchestrator.results.reader import Run
from orchestrator.results.writer import RunFolder

REPORTS = {SUMMARY: "json", "report.md": "md", "report.html": "html"}


@contextmanager
def preload_reports(cache: Path) -> Iterator[None]:
    """Import what `write_reports` needs while orch waits for launches, and keep its compiled templates in `cache`."""

    def load() -> None:
        import_module("orchestrator.report.html_page").cache_templates(cache / "templates")
        for format in REPORTS.values():
            renderer(format)

    (loading := Timer(0.01, load)).start()  # the delay leaves the GIL to the start of the first launch
    try:
        yield
    finally:
        loading.join()


def write_reports(folder: RunFolder) -> Run:
    """Write the summary, the reports and the checksums, from what is on disk. It may be called again."""
    run = folder.read()
    folder.write_timings(run.results)
    for name, format in REPORTS.items():
        folder.write_file(name, render(run, format))
    write_checksums(folder.path)
    return run
