"""Real Chromium. A page that logs an error or asks for anything but itself fails its test."""

import pytest

from rangesvc.cli import main

TIMEOUT_MS = 120_000


@pytest.fixture(scope="package")
def browser(chromium):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser):
    """Opens a file, with Playwright's options for a context."""
    pages, faults = [], []

    def open_page(path, width=1280, **options):
        page = browser.new_page(offline=True, viewport={"width": width, "height": 900}, **options)
        pages.append(page)
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def report(tmp_path):
    """Runs the command, and gives the file that it wrote."""
    pytest.importorskip("plotly")

    def run(*arguments):
        output = tmp_path / "report.html"
        assert main(["report", *map(str, arguments), "-o", str(output)]) == 0
        return output

    return run
