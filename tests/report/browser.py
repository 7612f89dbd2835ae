"""Drive real Chromium in the tests of pages. Import the `browser` and `visit` fixtures into a test module."""

from dataclasses import dataclass, field

import pytest

from tests import support


@dataclass
class Visit:
    page: object
    requests: list = field(default_factory=list)
    """Other than for the file itself."""
    errors: list = field(default_factory=list)
    """From the console, from scripts, and any dialog that opened."""

    def column(self, table, title):
        """Return the texts of a column, from top to bottom."""
        position = self.page.locator(f"{table} thead th").all_text_contents().index(title) + 1
        return self.page.locator(f"{table} tbody td:nth-child({position})").all_text_contents()

    def overflows(self):
        """Return whether the whole page would scroll sideways."""
        return self.page.evaluate(
            "document.documentElement.scrollWidth > document.documentElement.clientWidth"
        )


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = support.program("chromium")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, timeout=0)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    context = browser.new_context(offline=True)
    context.set_default_timeout(300_000)

    def open_file(path, width=1200):
        seen = Visit(context.new_page())
        page = seen.page
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda request: request.url == path.as_uri() or seen.requests.append(request.url))
        page.on("console", lambda message: seen.errors.append(message.text))
        page.on("pageerror", lambda error: seen.errors.append(str(error)))
        page.on("dialog", lambda dialog: (seen.errors.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return seen

    yield open_file
    context.close()
