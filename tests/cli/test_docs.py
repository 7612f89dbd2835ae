import re
import shlex

import click
import pytest

from orchestrator.cli.main import orch
from scripts.reference import DOCS, pages
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def test_the_reference_pages_are_current():
    assert [name for name, text in pages().items() if (DOCS / name).read_text() != text] == [], (
        "run `make docs`"
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_that_is_shown_has_the_options_that_it_is_shown_with(page):
    text = page.read_text().replace("\\\n", " ")
    blocks = "\n".join(re.findall(r"^```(?:sh|bash|console)\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    for line in re.findall(r"^(?:\$ )?(?:\S*/)?orch ([a-z].*)", blocks, re.MULTILINE):
        command, words = orch, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        own = words[
            : min([words.index(end) for end in ("--", "|", "&&") if end in words], default=len(words))
        ]
        assert {word.partition("=")[0] for word in own if word.startswith("--")} <= known, line
