"""The page of causal curves, in real Chromium."""

import json

import pytest

from rangesvc.cli import main
from tests.causal.profiles.test_show import THREE, curve, trial
from tests.render.conftest import show  # noqa: F401

pytest.importorskip("plotly")

MARKUP = "</script><img src=x><b>&amp;"
# Its gain is clear at 100%, and lost in its error at 50%.
NOISY = curve("noisy", {50: 100, 100: 600}) + curve("noisy", {50: 1500, 100: 600})


@pytest.fixture
def browser(chromium):
    """Not the report's, which would outlive this file: while Playwright runs, no other event loop can."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def test_the_page_plots_sorts_and_filters_and_keeps_names_as_text(tmp_path, request, capsys):
    profile, output = tmp_path / "profile.coz", tmp_path / "page.html"
    profile.write_text(
        (THREE + curve(MARKUP, {50: 100})) * 2 + NOISY + curve("hidden", {50: 1}) + trial("<i>lost", 10, 900)
    )
    assert main(["causal", "show", str(profile), "-e", "^[^h]", "-l", "-o", str(output)]) == 0
    page = request.getfixturevalue("show")(output, color_scheme="dark")

    def names_once(count):
        page.get_by_text(f"Showing {count} of 5 curves").wait_for()
        return page.locator("#cards strong").all_text_contents()

    assert names_once(5) == [MARKUP, "steady", "late", "worse", "noisy"]
    assert not page.evaluate("page.isDark()")
    assert page.evaluate("page.byId('curve-1').data[0].y") == pytest.approx([0, 30, 30])
    assert page.locator("#missing td").all_text_contents() == ["<i>lost", "step", "no baseline"]
    page.evaluate("Plotly.Fx.hover('curve-0', [{curveNumber: 0, pointNumber: 1}])")
    assert MARKUP in page.locator(".hovertext").text_content()
    assert "Its impact is its mean height" in page.inner_text("#curves")
    for speedups, order in [("100", "impact"), ("0 50", "max"), ("50 100", "min")]:
        capsys.readouterr()
        options = ["-e", "^[^h]", "--json", "--sort", order, "-s", speedups]
        assert main(["causal", "show", str(profile), *options]) == 0
        printed = [each for each in json.loads(capsys.readouterr().out)["experiments"] if not each["reason"]]
        page.select_option("#order", order)
        page.fill("#speedups", speedups)
        page.wait_for_selector("#cards[aria-busy=false]")
        assert names_once(len(printed)) == [each["name"] for each in printed]
        for each, caption in zip(printed, page.locator("#cards .note").all_text_contents(), strict=True):
            assert f"impact {each['impact']:.2f}%" in caption
            assert ("inconclusive: its errors cover zero" in caption) == each["inconclusive"]
    page.fill("#speedups", "")
    page.select_option("#order", "max")
    page.fill("#least", "3")
    assert names_once(3) == ["late", "steady", "noisy"]
    page.fill("#names", "^s")
    assert names_once(1) == ["steady"]


def test_the_page_never_replaces_a_profile(tmp_path):
    profile = tmp_path / "profile.txt"
    profile.write_text(THREE)
    assert main(["causal", "show", str(profile), "-o", str(profile)]) == 2
    assert profile.read_text() == THREE
