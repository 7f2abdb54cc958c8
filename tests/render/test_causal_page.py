"""The page of causal curves, in real Chromium."""

import pytest

from rangesvc.cli import main
from tests.causal.profiles.test_show import THREE, curve, trial
from tests.render.conftest import show  # noqa: F401

pytest.importorskip("plotly")

MARKUP = "</script><img src=x><b>&amp;"


@pytest.fixture
def browser(chromium):
    """Not the report's, which would outlive this file: while Playwright runs, no other event loop can."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def test_the_page_plots_sorts_and_filters_and_keeps_names_as_text(tmp_path, request):
    profile, output = tmp_path / "profile.coz", tmp_path / "page.html"
    profile.write_text(
        THREE + curve(MARKUP, {50: 100}) + curve("hidden", {50: 1}) + trial("<i>lost", 10, 900)
    )
    assert main(["causal", "show", str(profile), "-e", "^[^h]", "-l", "-o", str(output)]) == 0
    page = request.getfixturevalue("show")(output, color_scheme="dark")

    def names_once(count):
        page.get_by_text(f"Showing {count} of 4 curves").wait_for()
        return page.locator("#cards strong").all_text_contents()

    assert names_once(4) == [MARKUP, "steady", "late", "worse"]
    assert not page.evaluate("page.isDark()")
    assert page.evaluate("page.byId('curve-1').data[0].y") == pytest.approx([0, 30, 30])
    assert page.locator("#missing td").all_text_contents() == ["<i>lost", "step", "no baseline"]
    page.evaluate("Plotly.Fx.hover('curve-0', [{curveNumber: 0, pointNumber: 1}])")
    assert MARKUP in page.locator(".hovertext").text_content()
    page.select_option("#order", "max")
    page.fill("#least", "3")
    assert names_once(2) == ["late", "steady"]
    page.fill("#names", "^s")
    assert names_once(1) == ["steady"]


def test_the_page_never_replaces_a_profile(tmp_path):
    profile = tmp_path / "profile.txt"
    profile.write_text(THREE)
    assert main(["causal", "show", str(profile), "-o", str(profile)]) == 2
    assert profile.read_text() == THREE
