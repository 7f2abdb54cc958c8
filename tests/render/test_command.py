"""The file that `rangesvc report` writes, read without a browser."""

import html
import json
import re
import sys
from pathlib import Path

import pytest

from rangesvc.cli import main
from tests.render.jobs import SLOW_PATH, SLOW_RANK, write_training_job
from tests.trace.summaries import launch, span, write

pytest.importorskip("plotly")


def text(path, section):
    markup = re.search(f'<section id="{section}">(.*?)</section>', path.read_text("utf-8"), re.DOTALL)[1]
    return html.unescape(re.sub("(?s)<style>.*?</style>|<[^>]*>", "", markup))


@pytest.fixture
def trace(tmp_path):
    work = launch(10, "gemm", 20, 300), launch(None, "early", 400, 100)
    return write(tmp_path / "rank0.json", span("step", 0, 1000), span("forward", 5, 50), *work)


def test_the_slowed_rank_and_module_of_a_real_job_are_named(report, sleepy_jobs):
    found = text(report(sleepy_jobs.recordings.slowed), "findings")
    assert re.search(f"wait for rank {sleepy_jobs.slow_rank}, [^.]*{sleepy_jobs.slow_module}", found)


@pytest.mark.parametrize("view", [[], ["--fold"], ["--rename", "layer2=slow"], ["--by", "name"]])
def test_the_page_opens_with_what_explain_prints(report, tmp_path, capsys, view):
    arguments = [str(write_training_job(tmp_path / "job", steps=3)), "--jobs", "1", *view]
    assert main(["explain", *arguments, "--json"]) == 0
    explanation = json.loads(capsys.readouterr().out)
    page = report(*arguments)
    found = text(page, "findings")
    assert found.startswith(f"Where the time goes\n{explanation['headline']}")
    assert f"rank {SLOW_RANK}" in explanation["headline"]
    assert all(finding["text"] in found for finding in explanation["findings"])
    assert (SLOW_PATH in explanation["headline"]) == (not view)


def test_waits_that_overlap_are_no_share_of_the_step(report, tmp_path):
    trace = tmp_path / "demo.json"
    demo = Path(__file__).parents[2] / "examples/train.py"
    assert main(["run", "-o", str(trace), "--", sys.executable, str(demo)]) == 0
    verdicts, _, notes = text(report(trace), "findings").partition("Note:")
    assert '"step/' in verdicts
    assert "queued" not in verdicts
    assert "overlap that time, and own none of it" in notes


def test_the_budget_and_coverage_give_their_numbers_as_text(report, trace):
    page = report(trace)
    assert "The step takes 1.00 ms" in text(page, "findings")
    assert "compute: the GPU runs kernels400.00 us40%" in text(page, "findings")
    assert "25.0% of GPU time belongs to no range." in text(page, "flame")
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
    assert "could not be read are left out: 1" in text(page, "findings")
    assert "rank1.json" in text(page, "coverage")


def test_unlabelled_replays_in_a_real_trace_come_with_their_remedy(report, shared_traces):
    page = report(shared_traces / "kineto-cuda-graph/manual_capture.json.gz")
    assert "in graph replays with no labels" in text(page, "flame")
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
