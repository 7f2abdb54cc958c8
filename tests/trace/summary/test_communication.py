"""`--communication`, which adds the user's own collectives."""

import json

import pytest

from rangesvc.cli import main
from rangesvc.trace import TraceWarning, compare, summarise
from tests.trace.summaries import launch, span, write

EXCHANGE = "void moe::exchange<8, true>(int*)"


@pytest.fixture
def trace(tmp_path):
    kernels = launch(1, EXCHANGE, 10, 30), launch(2, "void gemm<moe::exchange>()", 40, 50)
    return write(tmp_path / "trace.json", span("step", 0, 100), *kernels)


@pytest.mark.parametrize("glob", [EXCHANGE, "moe::*", "exchange", ["moe::e*", "exch*"]])
def test_a_glob_makes_a_kernel_communication_in_every_figure(trace, glob):
    summary = summarise(trace, communication=glob)
    assert (summary.gpu.communication_ns, summary.gpu.compute_ns) == (30_000, 50_000)
    assert summary.ranges[0].by_step.communication_ns == [30_000]
    assert [share.ns for share in summary.budget.shares if share.kind == "communication"] == [[30_000]]


def test_a_saved_summary_keeps_its_globs_and_takes_more(trace, tmp_path, capsys):
    main(["summary", str(trace), "--json", "--communication", "exchange", "--communication", "swap *"])
    saved = tmp_path / "saved.json"
    saved.write_text(capsys.readouterr().out)
    assert json.loads(saved.read_text())["gpu"]["communication_ns"] == 30_000
    with pytest.warns(TraceWarning, match="For a kernel, give the trace"):
        summary = summarise(saved, communication="gossip")
    assert all(map(summary.is_communication, ["swap experts", "gossip", "gloo:all_reduce"]))
    assert not summary.is_communication("step")


def test_a_glob_that_fits_nothing_is_noted(trace):
    with pytest.warns(TraceWarning) as notes:
        summarise(trace, communication=["exchange", "typo*", "step"])
    assert [str(note.message) for note in notes] == [
        "--communication typo*: no kernel or range has such a name"
    ]


def test_a_glob_must_be_text(trace):
    with pytest.raises(ValueError, match="communication must be a string"):
        summarise(trace, communication=[3])


def test_diff_and_the_straggler_take_a_named_range_for_a_wait(tmp_path):
    def job(name, late_us):
        (tmp_path / name).mkdir()
        for rank in range(3):
            work, period, events = 1000 + late_us * (rank == 1), 1100 + late_us, []
            for number in range(8):
                start = number * period
                events += span(f"ProfilerStep#{number}", start, period) + span("work", start, work)
                events += span("gossip", start + work, period - work)
            write(tmp_path / name / f"rank{rank}.json", events)
        return tmp_path / name

    before, after = job("before", 0), job("after", 500)
    straggler = summarise(after, communication="gossip", jobs=1).straggler
    assert (straggler.rank, straggler.path[-1]) == (1, "work")
    diff = compare(before, after, fail_over="5%", communication="gossip", jobs=1)
    assert [each.path[-1] for each in diff.ranges if each.waiting] == ["gossip"]
    assert (diff.period.grew.path[-1], diff.period.grew.ranks) == ("work", [1])
