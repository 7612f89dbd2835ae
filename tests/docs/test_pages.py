"""Checks what the pages name but don't run: links, commands and Python names."""

import ast
import pkgutil
import re
import shlex
from itertools import takewhile

import click
import pytest

from orchestrator.cli.main import orch
from tests.docs import pages

every_page = pytest.mark.parametrize("page", pages.PAGES, ids=pages.name)
# A changelog also names what is gone.
current_pages = pytest.mark.parametrize(
    "page", [page for page in pages.PAGES if page.name != "CHANGELOG.md"], ids=pages.name
)
ORCH_COMMAND = re.compile(r"^(?:\$ |\w+=)?(?:\w+=\S* )*(?:\S*/)?orch ([a-z].*)", re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", pages.prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", pages.prose(page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", (pages.DOCS / "README.md").read_text()))
    manual = {page.relative_to(pages.DOCS).as_posix() for page in pages.DOCS.rglob("*.md")}
    assert manual - linked == {"README.md"}


def parse(line, whole):
    """Parse a command line without running it. One that is not `whole` may leave out values."""
    words = list(takewhile(lambda word: not re.match(r"[|&;>]|2>", word), shlex.split(line, comments=True)))
    command = orch
    while isinstance(command, click.Group) and words:
        command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
    context = click.Context(command, **command.context_settings)
    known = {
        flag for option in command.get_params(context) for flag in (*option.opts, *option.secondary_opts)
    }
    own = takewhile(lambda word: word != "--", words)
    assert {word.partition("=")[0] for word in own if word.startswith("--")} <= known, line
    if whole:
        values, extra, _ = command.make_parser(context).parse_args(list(words))
        assert not extra or "--examples" in words, line  # the one option with several values
        for option in command.params:
            if isinstance(option.type, click.Choice) and isinstance(values.get(option.name), str):
                option.type.convert(values[option.name], option, context)


@current_pages
def test_every_command_is_one_that_orch_accepts(page):
    text = page.read_text().replace("\\\n", " ")
    for block in pages.BLOCK.finditer(text):
        if block["language"] in ("sh", "bash", "ini"):
            for line in ORCH_COMMAND.findall(block["text"]):
                parse(line, whole=True)
    for span in re.findall(r"`([^`]+)`", pages.prose(text)):
        for line in ORCH_COMMAND.findall(span.replace("\n", " ")):
            parse(line, whole=False)


@pytest.mark.parametrize("line", ["run --nope", "run --runtime nope", "run --size", "run extra", "nope"])
def test_a_command_that_orch_would_refuse_is_caught(line):
    with pytest.raises(Exception, match=r"nope|size|extra"):
        parse(line, whole=True)


def python_names(text):
    """Return the names of orch's that a page imports in its code, or spells out with dots."""
    names = set(re.findall(r"(?<![\w/])orchestrator(?:\.\w+)+", text))
    for block in pages.BLOCK.finditer(text):
        if block["language"] == "python":
            for node in ast.walk(ast.parse(block["text"])):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("orchestrator"):
                    names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


@pytest.mark.slow
@current_pages
def test_every_python_name_exists(page):
    for name in python_names(page.read_text()):
        pkgutil.resolve_name(name)
