"""Replays of which the profiler dropped kernels. A whole one has ten of 50 us, back to back."""

import json
from collections import Counter

import pytest

from rangesvc.trace import TraceWarning, advise, compare, explain, summarise
from tests.trace.summaries import _event, span, write

WHOLE, HOLED = range(10), (2, 7)


def summary_of(folder, replays, known_by="marker", has_file=False, graphs="gggg"):
    events = []
    for number, (kept, graph) in enumerate(zip(replays, graphs, strict=False)):
        start, args = 2000 * number, {"correlation": number + 1}
        events += span(f"ProfilerStep#{number}", start, 2000)
        events.append(_event("cuda_runtime", "hipGraphLaunch", start + 10, 2, **args))
        if known_by == "marker":
            events += span(f"rangesvc.replay:{graph}", start + 5, 20)
        for at in kept:
            if known_by == "id":
                args |= {"graph id": ord(graph), "graph node id": ord(graph) << 32 | at}
            events.append(_event("kernel", f"k{at}", start + 20 + 50 * at, 50, 0, 7, **args))
    nodes = [{"type": "kernel", "name": f"k{at}", "path": ["layer"], "deps": [at - 1][:at]} for at in WHOLE]
    file = folder / "labels.json"
    listed = [{"id": "g", "nodes": nodes}]
    file.write_text(json.dumps({"format": "rangesvc.graphs", "version": 1, "graphs": listed}))
    return summarise(write(folder / "trace.json", events), graphs=file if has_file else None)


def budget_us(summary, period):
    found = Counter()
    for share in summary.budget.shares:
        found[share.kind] += dict(zip(share.period, share.ns, strict=True)).get(period, 0) // 1000
    return +found


def missing(summary):
    return [flag.events for flag in summary.warnings if flag.kind == "lost_kernels"]


@pytest.mark.parametrize("has_file", [False, True])
@pytest.mark.parametrize("known_by", ["marker", "id", "place"])
def test_the_gaps_are_unknown_but_a_stall_after_the_replay_still_shows(tmp_path, known_by, has_file):
    summary = summary_of(tmp_path, [WHOLE, HOLED, WHOLE], known_by, has_file)
    assert missing(summary) == [8]
    assert budget_us(summary, 1) == {"compute": 100, "unknown": 510, "starved": 1390}
    assert summary.warnings[0].ns == 510_000
    assert summary.gpu.idle_ns == (4500 - 1100 - 510) * 1000


@pytest.mark.parametrize("known_by", ["marker", "place"])
def test_a_graphs_file_shows_the_loss_when_no_replay_is_whole(tmp_path, known_by):
    summary = summary_of(tmp_path, [HOLED] * 3, known_by, has_file=True)
    assert (missing(summary), summary.gpu.idle_ns) == ([24], 0)


def test_a_replay_that_lost_everything_counts_unless_the_trace_ended_first(tmp_path):
    assert missing(summary_of(tmp_path, [WHOLE, (), WHOLE, ()])) == [10]


@pytest.mark.parametrize(("known_by", "smaller"), [("marker", HOLED), ("id", HOLED), ("place", range(4))])
def test_a_smaller_graph_has_lost_nothing(tmp_path, known_by, smaller):
    assert missing(summary_of(tmp_path, [WHOLE, smaller, WHOLE], known_by, graphs="ghg")) == []


def test_replays_in_a_range_that_ran_once_are_held_against_each_other(tmp_path):
    summary_of(tmp_path, [WHOLE, HOLED, range(4)], "place")
    trace = tmp_path / "trace.json"
    events = [each for each in json.loads(trace.read_text())["traceEvents"] if "Step" not in each["name"]]
    assert missing(summarise(write(trace, events, span("decode", 0, 6000)))) == [8]


def test_no_verdict_takes_lost_kernels_for_idle_time_or_for_a_change(tmp_path):
    whole = summary_of(tmp_path, [WHOLE] * 4)
    lossy = summary_of(tmp_path, [HOLED, HOLED, WHOLE, HOLED])
    explanation = explain(tmp_path / "trace.json")
    assert "idle" not in explanation.headline
    assert any("may have been busy" in each.text for each in explanation.findings)
    assert advise(tmp_path / "trace.json").gpu_busy_ns == 500_000
    with pytest.warns(TraceWarning):
        verdicts = [compare(*runs, fail_over="5%").verdict for runs in ((lossy, whole), (whole, lossy))]
    assert verdicts == ["incomplete", "incomplete"]
