"""The file that `rangesvc report` writes, read without a browser."""

import html
import re
import sys

import pytest

from rangesvc.cli import main
from tests.render.jobs import SLOW_PATH, SLOW_RANK, write_training_job
from tests.trace.summaries import launch, span, write

pytest.importorskip("plotly")


def text(path, section):
    markup = re.search(f'<section id="{section}">(.*?)</section>', path.read_text("utf-8"), re.DOTALL)[1]
    return html.unescape(re.sub("<[^>]*>", "", markup))


@pytest.fixture
def trace(tmp_path):
    work = launch(10, "gemm", 20, 300), launch(None, "early", 400, 100)
    return write(tmp_path / "rank0.json", span("step", 0, 1000), span("forward", 5, 50), *work)


@pytest.mark.parametrize("kind", ["recordings", "profiles"])
def test_the_slowed_rank_and_module_of_a_real_job_are_named(report, sleepy_jobs, kind):
    runs = getattr(sleepy_jobs, kind)
    named = f"Rank {sleepy_jobs.slow_rank} is the straggler.*? most of it in “[^”]*{sleepy_jobs.slow_module}"
    assert re.search(named, text(report(runs.slowed), "findings"))
    assert "No straggler was found among the 4 ranks" in text(report(runs.healthy), "findings")


def test_the_rank_that_gpus_wait_for_is_named(report, tmp_path):
    found = text(report(write_training_job(tmp_path / "job")), "findings")
    assert f"Rank {SLOW_RANK} is the straggler" in found
    assert f"most of it in “step/{SLOW_PATH}”" in found
    assert "Exposed communication fills 13." in found


def test_findings_and_coverage_give_their_numbers_as_text(report, trace):
    page = report(trace)
    assert "A step takes 1.00 ms." in text(page, "findings")
    assert "“step/forward” takes 75.0% of GPU time." in text(page, "findings")
    assert "25.0% of GPU time belongs to no range." in text(page, "findings")
    assert "1 of 2 GPU events: 300.00 us of 400.00 us" in text(page, "coverage")
    assert "start the profiler before the work is queued" in text(page, "coverage")


@pytest.mark.parametrize(
    ("given", "advised"), [("", "--modules --ops"), ("--modules", "--ops"), ("--modules --ops", "")]
)
def test_only_options_that_were_not_given_are_advised(report, tmp_path, given, advised):
    trace = write(tmp_path / "trace.json", span("tiny", 0, 5), launch(10, "gemm", 20, 300))
    page = report(trace, *given.split())
    shown = text(page, "findings") + text(page, "coverage")
    assert "annotate the code" in shown
    assert set(re.findall("--modules|--ops", shown)) == set(advised.split())


def test_a_bad_file_in_a_folder_is_listed(report, trace):
    trace.with_name("rank1.json").write_text("not a trace")
    page = report(trace.parent)
    assert "1 of 2 files could not be read" in text(page, "findings")
    assert "rank1.json" in text(page, "coverage")


def test_unlabelled_replays_in_a_real_trace_come_with_their_remedy(report, shared_traces):
    page = report(shared_traces / "kineto-cuda-graph/manual_capture.json.gz")
    assert "in graph replays with no labels" in text(page, "findings")
    assert "--graphs" in text(page, "coverage")


@pytest.mark.parametrize("argument", ["rank0.json", ".", "*.json"])
@pytest.mark.parametrize("output", ["rank0.json", "link.html"])
def test_an_input_is_never_replaced(trace, argument, output, monkeypatch, capsys):
    monkeypatch.chdir(trace.parent)
    trace.with_name("link.html").symlink_to(trace)
    before = trace.read_bytes()
    assert main(["report", argument, "-o", output]) == 2
    assert "this is the input" in capsys.readouterr().err
    assert trace.read_bytes() == before


def test_a_failure_leaves_the_earlier_report_and_nothing_else(report, trace):
    page = report(trace)
    before = page.read_bytes()
    trace.write_text("not a trace")
    assert main(["report", str(trace), "-o", str(page)]) == 2
    assert page.read_bytes() == before
    assert set(page.parent.iterdir()) == {page, trace}


def test_without_plotly_the_install_command_is_given(trace, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert main(["report", str(trace), "-o", str(trace.with_suffix(".html"))]) == 2
    assert "rangesvc[report]" in capsys.readouterr().err
