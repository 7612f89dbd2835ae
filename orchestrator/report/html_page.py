"""Render self-contained HTML pages, which request nothing and run no script but their own."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import re
from functools import cache
from pathlib import Path

import jinja2
from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup

from orchestrator.report import escape, table_layout
from orchestrator.terminal import some

TEMPLATES = Path(__file__).parent / "templates"
_CODE = re.compile(r"(`orch [a-z -]+`|(?<!\S)--[a-z][a-z-]+)")
_LONG_NUMBER = re.compile(r"(?<![\w.])\d{4,16}(?!\d)")


class _TemplateCache(FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):  # a full disk must not cost the report
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


def cache_templates(folder: Path) -> None:
    """Keep the compiled templates of a run's page in a folder. Compiling them takes a fifth of a short run."""
    settings = hashlib.sha256(Path(__file__).read_bytes() + jinja2.__version__.encode()).hexdigest()[:8]
    _environment(TEMPLATES).bytecode_cache = _TemplateCache(str(folder), f"{settings}-%s.jinja")


def render_page(template: Path, **values: object) -> str:
    """Render a Jinja template. It may extend `base.html.j2`, and import `parts.html.j2` and `charts.html.j2`."""
    return _environment(template.parent).get_template(template.name).render(**values)


def grouped(text: str) -> str:
    """Put commas in the long numbers of a text, since only people read a page."""
    return _LONG_NUMBER.sub(lambda digits: f"{int(digits[0]):,}", text)


def _prose(text: str) -> Markup:
    """Return a message as HTML, with the commands and options that it names set as code."""
    pieces = _CODE.split(escape.plain(text))
    pieces[1::2] = [Markup("<code>{}</code>").format(code.strip("`")) for code in pieces[1::2]]
    return Markup().join(pieces)


@cache
def _environment(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves
        finalize=lambda value: escape.plain(value) if type(value) is str else value,
    )
    styles, script = ((TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.css", "sort.js"))
    script_sha256 = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(styles=Markup(styles), script=Markup(script), script_sha256=script_sha256)
    environment.filters.update(
        figure=lambda value: grouped(table_layout.figure(value)),
        grouped=grouped,
        prose=_prose,
        some=some,
    )
    return environment
