"""The report in real Chromium, opened as a file."""

from itertools import combinations

import pytest

from rangesvc.render import format_duration
from rangesvc.trace import explain
from rangesvc.trace.explain import explain_summary
from rangesvc.trace.summary._schema import Amount, Gpu, Kernel, Range, Summary
from tests.render.jobs import SLOW_PATH, SLOW_RANK, huge_summary, write_training_job
from tests.trace.summaries import launch, span, write

pytest.importorskip("plotly")

from rangesvc.render.html._page import Section, note
from rangesvc.render.html._report import render_report

MARKUP = ["</script><!--<script>", "<b>bold</b> &amp; $body %{x}", '<a href="x">link</a>', "<img src=x>"]


@pytest.fixture
def job(report, tmp_path):
    return report(write_training_job(tmp_path / "job"))


@pytest.fixture
def show_summary(show, tmp_path):
    def open_page(summary, *more, **options):
        (tmp_path / "page.html").write_bytes(render_report(summary, explain_summary(summary), "title", more))
        return show(tmp_path / "page.html", **options)

    return open_page


def names(page, kind=None):
    return page.locator(f"#tree .{kind} .name" if kind else "#tree .name").all_text_contents()


def overprinted(page, selector):
    """The pairs of texts whose boxes meet."""
    boxes = page.eval_on_selector_all(
        selector, "all => all.map(each => [each.textContent, each.getBoundingClientRect().toJSON()])"
    )
    assert len(boxes) > 1
    return [
        (text, other)
        for (text, one), (other, two) in combinations(boxes, 2)
        if max(one["left"], two["left"]) < min(one["right"], two["right"])
        and max(one["top"], two["top"]) < min(one["bottom"], two["bottom"])
    ]


def drawn(page, plot):
    return page.evaluate("id => document.getElementById(id).data[0]", f"{plot}-plot")


def press(page, selector):
    page.focus(selector)
    page.keyboard.press("Enter")


def test_the_table_sorts_searches_and_shows_kernels_by_keyboard(show, job):
    page = show(job)
    press(page, "#collapse")
    press(page, "#toggle-0")
    assert names(page) == ["step", "backward", "forward", "all_reduce", "optimizer"]
    press(page, "#sort-name")
    assert names(page) == ["step", "all_reduce", "backward", "forward", "optimizer"]
    page.keyboard.press("Enter")
    assert names(page) == ["step", "optimizer", "forward", "backward", "all_reduce"]
    page.fill("#search", "LAYER2/att")
    assert names(page) == ["step", "forward", "layer2", "attention", "backward", "layer2", "attention"]
    assert names(page, "match") == ["attention", "attention"]
    assert "2 of 31 ranges match. Rows in italics are only context: 5." in page.inner_text("#tree-note")
    # These match by a kernel, and their other children stay out until they are asked for.
    page.fill("#search", "embed_kernel")
    assert (names(page, "context"), names(page, "match")) == (["step"], ["forward", "embed"])
    assert "kernel embed_kernel" in page.inner_text("#tree .match")
    press(page, "#tree .match .toggle")
    assert (len(names(page)), names(page, "match")) == (8, ["forward", "embed"])
    terms = dict(
        zip(*(page.locator(f"#terms {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True)
    )
    assert "outside the range" in terms["GPU self"]
    assert "as a share of the steps" in terms["Of step"] == page.get_attribute("th:has(#sort-share)", "title")
    page.fill("#search", "nccl")
    press(page, "#tree .name:has-text('all_reduce')")
    assert "ncclDevKernel_AllReduce_Sum_f32" in page.inner_text("#tree .detail")


def test_the_flame_graph_zooms_by_pointer_and_keyboard(show, job):
    page = show(job)
    page.locator("#flame-plot .point").nth(1).hover(force=True)
    page.wait_for_selector(".hovertext")  # Plotly takes a click's point from the hover, which it throttles
    page.mouse.down()
    page.mouse.up()
    page.wait_for_selector("#flame-note:has-text('step/backward: GPU time')")
    press(page, "#zoom-in")
    assert page.locator("#flame-plot .point").count() == 3
    press(page, "#zoom-reset")
    on_gpu = drawn(page, "flame")["x"]
    page.select_option("#measure", "cpu")
    assert len(on_gpu) == 31
    assert drawn(page, "flame")["x"][0] > on_gpu[0]


def test_after_back_the_controls_agree_with_the_charts(show, job):
    page = show(job)
    page.select_option("#measure", "cpu")
    page.fill("#search", "optimizer")
    page.goto("about:blank")
    page.go_back()
    assert f"{page.inner_text('#measure option:checked')}, summed" in page.inner_text("#flame-note")
    assert bool(page.input_value("#search")) == (len(names(page)) == 2)


def test_unattributed_and_backward_work_and_the_top_kernels_are_shown(show_summary):
    row = Range(("tiny",), 1, 50, gpu_events=1, gpu_ns=5, gpu_self_ns=5, backward_gpu_ns=7000)
    lost = {"launched outside every range": Amount(9, 9995)}
    gpu = Gpu(10, 10_000, unattributed=lost, kernels=[Kernel("conv", 9, 9995)])
    page = show_summary(Summary(ranges=[row], gpu=gpu))
    bars = drawn(page, "flame")
    assert (bars["x"], bars["marker"]["pattern"]["shape"]) == ([9995], ["/"])
    assert "The full width is 10.00 us" in page.inner_text("#flame-note")
    assert names(page) == ["(no range: launched outside every range)", "tiny"]
    press(page, "#tree .name")
    assert "GPU events: 9." in page.inner_text("#tree .detail")
    assert page.locator("#kernels td").all_text_contents() == ["9.99 us", "over 99.9%", "9", "conv"]
    headings = page.locator("#tree > thead th").all_text_contents()
    assert page.locator("tr:has(#name-0) td").nth(headings.index("GPU backward")).inner_text() == "7.00 us"
    page.select_option("#measure", "backward_gpu")
    assert drawn(page, "flame")["x"] == [7000]


def test_the_budget_and_the_hottest_cell_show_on_a_narrow_screen_in_both_themes(show, job):
    page = show(job, width=700, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    budget = explain(job.parent / "job", jobs=1)
    kinds = page.locator("#budget .kind")
    for block in kinds.all():
        ns = sum(entry.ns for entry in budget.budget if entry.kind == block.text_content())
        whole = page.locator("#budget").bounding_box()["width"]
        assert block.bounding_box()["width"] == pytest.approx(whole * ns / budget.period_ns, abs=1)
    patterns = kinds.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundImage)")
    assert len(set(patterns)) == page.locator(".swatch").count() > 2
    assert overprinted(page, "#heat-plot text") == []
    background = "getComputedStyle(document.body).backgroundColor"
    seen = set()
    for _ in range(2):
        seen.add(page.evaluate(background))
        assert page.evaluate("page.byId('heat-plot').layout.paper_bgcolor") == page.evaluate(background)
        press(page, "#theme")
    assert len(seen) == 2
    heat = drawn(page, "heat")
    row = next(at for at, texts in enumerate(heat["text"]) if texts[0].startswith(f"step/{SLOW_PATH}<"))
    assert heat["z"][row][SLOW_RANK] == pytest.approx(9, abs=0.2)
    assert max(abs(ms) for rank, ms in enumerate(heat["z"][row]) if rank != SLOW_RANK) < 0.2
    assert page.locator("#steps-plot .point").count() == 3 * 6


def test_children_that_exceed_their_parent_keep_their_true_widths(show_summary):
    times = {("pool",): 100, ("pool", "a"): 90, ("pool", "b"): 80, ("after",): 30}
    page = show_summary(Summary(ranges=[Range(path, 1, ns) for path, ns in times.items()], gpu=Gpu()))
    bars = drawn(page, "flame")
    assert (bars["x"], bars["base"]) == ([100, 30, 90, 80], [0, 170, 0, 90])
    assert "more than their parent" in page.inner_text("#flame-note")


def test_a_flat_table_draws_self_times_since_its_rows_overlap(show_summary):
    rows = [Range(("block",), 2, 100, 30), Range(("attention",), 2, 70, 70)]
    assert drawn(show_summary(Summary(ranges=rows, gpu=Gpu(), by="name")), "flame")["x"] == [70, 30]


def test_names_stay_text(show, report, tmp_path):
    for rank in range(2):
        spans = [span(name, 1000 * at, 900) for at, name in enumerate(MARKUP)]
        work = [launch(1000 * at + 1, name, 1000 * at + 5, 800) for at, name in enumerate(MARKUP)]
        write(tmp_path / f"<i>rank{rank}.json", *spans, *work)
    page = show(report(tmp_path, "--title", MARKUP[0]))
    assert page.title() == page.inner_text("h1") == MARKUP[0]
    assert names(page) == MARKUP
    assert [text.split(" · ")[0] for text in page.locator(".bartext").all_text_contents()] == MARKUP
    assert [text.strip() for text in page.locator("#heat-plot .ytick").all_text_contents()] == MARKUP
    page.locator("#flame-plot .point").nth(2).hover(force=True)
    assert MARKUP[2] in page.text_content(".hovertext")
    page.click("#name-3")
    assert page.locator("#tree .detail td td").last.inner_text() == MARKUP[3]
    assert any(MARKUP[1] in name for name in page.locator("#budget-table td").all_text_contents())
    assert MARKUP[1] in page.locator("#budget .place").all_text_contents()
    assert page.locator("main :is(a, b, i, img, script)").count() == 0


def test_a_huge_job_makes_a_bounded_page_that_says_what_it_leaves_out(show_summary):
    page = show_summary(huge_summary(), width=700)
    page.click("#expand")
    page.click("#next")
    assert "Rows 101 to 200 of 10,000" in page.inner_text("#tree-note")
    assert page.locator("*").count() < 5000
    assert "9,900 ranges" in page.inner_text("#flame-note")
    assert "30 most uneven of 10,000 ranges" in page.inner_text("#ranks")
    assert "48 of 1,000 ranks" in page.inner_text("#ranks")
    cells = [text for row in drawn(page, "heat")["text"] for text in row]
    assert "block42/op7<br>rank 777: 190 ns, median 100 ns" in cells
    page.fill("#search", "block99/op98")
    assert names(page) == ["block99", "op98"]
    assert overprinted(page, "#heat-plot text") == []
    assert "777" in page.locator("#heat-plot .xtick").all_text_contents()


def test_an_empty_summary_says_so_and_takes_another_section(show_summary):
    page = show_summary(Summary(ranges=[], gpu=Gpu()), Section("advice", "Advice", note("a < b")))
    assert "The trace has no ranges." in page.inner_text("#flame")
    assert page.locator("nav a").all_text_contents()[-2:] == ["Advice", "Coverage"]
    assert page.inner_text("#advice p") == "a < b"


def test_the_page_writes_times_as_python_does(show_summary):
    ties = [0.5, 1.5, 1005, 1015, 1125, 1375, 2_625_000]
    times = [0, 999, 1000, 999_999, -1500, 1234 * 10**9, *ties, *(7**power for power in range(18))]
    page = show_summary(Summary(ranges=[Range(("a",), 1, 10)], gpu=Gpu()))
    assert page.evaluate("times => times.map(page.duration)", times) == list(map(format_duration, times))
