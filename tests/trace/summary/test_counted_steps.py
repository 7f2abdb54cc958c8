"""Every command takes its typical step from the same steps."""

import pytest

from rangesvc import trace
from rangesvc.cli import main
from rangesvc.trace.summary import Gpu, Step, Summary, counted_steps
from tests.trace.summaries import launch, span, write


def write_steps(path, *, gpu):
    """Steps of 1, 2 and 3 ms, and the empty one that a profiler leaves, which would make the median 1 ms."""
    events = span("ProfilerStep#3", 6000, 10)
    for number, (start, us) in enumerate([(0, 1000), (1000, 2000), (3000, 3000)]):
        events += span(f"ProfilerStep#{number}", start, us) + span("work", start + 10, 100)
        if gpu:
            events += launch(start + 20, "kernel", start + 30, 50)
    return str(write(path, events))


@pytest.mark.parametrize("gpu", [True, False])
def test_summary_report_diff_and_advice_give_one_median(tmp_path, capsys, gpu):
    pytest.importorskip("plotly")
    path, page = write_steps(tmp_path / "trace.json", gpu=gpu), tmp_path / "report.html"
    assert main(["summary", path]) == 0
    assert "Steps: 4, median 2.00 ms" in capsys.readouterr().out
    assert main(["report", path, "-o", str(page)]) == 0
    assert "A step takes 2.00 ms on average" in page.read_text()
    side = trace.compare(path, path).before
    assert (side.steps, side.step_ns) == (3, 2_000_000)
    assert trace.advise(path).step == 1


def test_a_step_counts_if_it_ended_and_launched_gpu_work():
    working, idle = Step(0, 0, 9, 5, 7, 9, False), Step(0, 1, 9, 0, None, 9, False)
    still_open = Step(0, 3, 9, 5, 7, 9, True)
    summary = Summary(ranges=[], gpu=Gpu(), steps=[working, idle, working, still_open])
    assert counted_steps(summary) == [0, 2]
    assert counted_steps(summary, ignore_gpu=True) == [0, 1, 2]
    summary.steps = [still_open]
    assert counted_steps(summary) == []
