"""The budget of a step, against a look at every microsecond, and on real traces."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesvc.trace import summarise
from tests.trace.summaries import launch, span, write

KINDS = {"gemm": "compute", "ncclDevKernel_AllReduce": "communication", "Memcpy HtoD": "copy"}
US = 1000


def totals(summary):
    return {(share.kind, "/".join(share.path)): sum(share.ns) for share in summary.budget.shares}


@st.composite
def programs(draw):
    """Steps that each hold one range, and work that may be launched anywhere, or before the trace."""
    steps, inner, now = [], [], 10
    for _ in range(draw(st.integers(1, 4))):
        lead, length, tail, gap = (draw(st.integers(least, 9)) for least in (1, 1, 1, 0))
        steps.append((now, now + lead + length + tail))
        inner.append((now + lead, now + lead + length))
        now = steps[-1][1] + gap
    starts = draw(st.lists(st.integers(5, now + 20), max_size=8, unique=True))
    work = [
        (
            draw(st.none() | st.integers(1, start)),
            draw(st.sampled_from(list(KINDS))),
            start,
            draw(st.integers(1, 15)),
        )
        for start in sorted(starts)
    ]
    return steps, inner, work


def path_at(time, steps, inner):
    names = (("step", steps), ("inner", inner))
    return "/".join(name for name, ranges in names if any(start <= time < end for start, end in ranges))


def owner_at(time, steps, inner, work):
    def path_of(launched):
        return "" if launched is None else path_at(launched, steps, inner)

    if not work:
        return "host", path_at(time, steps, inner)
    for kind in KINDS.values():
        for launched, name, start, duration in work:
            if KINDS[name] == kind and start <= time < start + duration:
                return kind, path_of(launched)
    for launched, _, start, _ in work:
        if start > time:
            if launched is None:
                return "unknown", ""
            if time >= launched + 1:  # a launch call lasts 1 us
                return "queued", path_of(launched)
            break
    return "starved", path_at(time, steps, inner)


@settings(max_examples=150)
@given(programs())
def test_every_microsecond_has_the_owner_that_the_rules_give(tmp_path_factory, program):
    steps, inner, work = program
    events = [span("step", start, end - start) for start, end in steps]
    events += [span("inner", start, end - start) for start, end in inner]
    for stream, piece in enumerate(work):
        events.append(launch(*piece, stream=stream + 7))
        if KINDS[piece[1]] == "copy":
            events[-1][-1]["cat"] = "gpu_memcpy"
    budget = summarise(write(tmp_path_factory.getbasetemp() / "budget.json", *events)).budget

    last_start, last_end = steps[-1]
    ends = [start + ns for launched, _, start, ns in work if last_start <= (launched or 0) < last_end]
    edges = [*(start for start, _ in steps), max([last_end, *ends])]
    expected = Counter()
    for period in range(len(steps)):
        for time in range(edges[period], edges[period + 1]):
            expected[(period, *owner_at(time, steps, inner, work))] += US
    found = {
        (period, share.kind, "/".join(share.path)): ns
        for share in budget.shares
        for period, ns in zip(share.period, share.ns, strict=True)
    }
    assert found == expected
    assert budget.period_ns == [(edges[at + 1] - edges[at]) * US for at in range(len(steps))]
    assert budget.between_ns == [(edges[at + 1] - steps[at][1]) * US for at in range(len(steps) - 1)] + [0]


def test_a_trace_with_no_steps_is_one_period(tmp_path):
    summary = summarise(write(tmp_path / "t.json", span("load", 0, 40), launch(49, "gemm", 52, 48)))
    assert summary.budget.step == [None]
    expected = {("starved", "load"): 40, ("starved", ""): 10, ("queued", ""): 2, ("compute", ""): 48}
    assert totals(summary) == {owner: us * US for owner, us in expected.items()}
    assert (summary.ranges[0].starved_ns, summary.gpu.starved_ns) == (40 * US, 50 * US)


def test_the_empty_step_of_a_profiler_that_stops_has_no_period(tmp_path):
    steps = (span("ProfilerStep#1", 0, 10), launch(1, "gemm", 2, 30), span("ProfilerStep#2", 10, 3))
    budget = summarise(write(tmp_path / "t.json", *steps)).budget
    assert (budget.step, budget.period_ns) == ([0], [32 * US])


@pytest.mark.parametrize(
    ("step", "periods"), [(None, [100, 150]), ("batch*", [100, 150, 50]), ("absent", [300])]
)
def test_unmarked_steps_are_those_that_the_user_names_or_else_the_optimizers(tmp_path, step, periods):
    events = [span(f"batch {start}", start, 30) for start in (0, 100)] + [span("batch 250", 250, 50)]
    events += [span("Optimizer.step#SGD.step", start, 5) for start in (20, 120, 270)]
    summary = summarise(write(tmp_path / "t.json", *events), step=step)
    assert summary.budget.period_ns == [us * US for us in periods]


def test_the_budgets_of_several_files_add_up(tmp_path):
    for rank, ns in enumerate((10, 20)):
        write(tmp_path / f"rank{rank}.json", span("step", 0, ns), span("step", ns, ns))
    budget = summarise(tmp_path, jobs=1).budget
    assert (budget.source, budget.step) == ([0, 0, 1, 1], [0, 1, 2, 3])
    [share] = budget.shares
    assert (share.period, share.ns) == ([0, 1, 2, 3], budget.period_ns)


def test_an_eager_step_starves_its_gpu_in_backward(shared_traces):
    summary = summarise(shared_traces / "kineto-cuda-graph" / "eager_twin_of_manual_capture.json.gz")
    starved_ms = {row.path[-1]: round(row.starved_ns / 1e6, 2) for row in summary.ranges}
    assert [starved_ms[f"## {name} ##"] for name in ("backward_pass", "forward_pass")] == [5.53, 1.60]
    queued = sum(ns for (kind, _), ns in totals(summary).items() if kind == "queued")
    assert round(queued / 1e6, 2) == 2.28
