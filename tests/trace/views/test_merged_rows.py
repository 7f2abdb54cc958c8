"""Rows that --fold, --rename and --by merge, in traces and in saved summaries."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesvc.trace import TraceError, TraceWarning, compare, explain, summarise
from tests.trace.summaries import _event, by_path, launch, span, write

US = 1000


def module(name, module_class, start, duration):
    (event,) = span(name, start, duration)
    return [{**event, "args": {"module": module_class}}]


def saved(trace, **options):
    path = trace.with_name("saved.json")
    path.write_bytes(msgspec.json.encode(summarise(trace, **options)))
    return path


@pytest.fixture
def layers(tmp_path):
    """The two layers' kernels overlap for 20 us, on two streams."""
    return write(
        tmp_path / "layers.json",
        span("step", 0, 200),
        span("layer0", 10, 10),
        span("layer1", 30, 30),
        launch(12, "gemm", 40, 40),
        launch(32, "gemm", 60, 40, stream=8),
    )


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"fold": True}, "step/layer*"),
        ({"rename": "layer?=block"}, "step/block"),
        ({"rename": {"layer0": "block", "l*": "block"}, "by": "name"}, "block"),
    ],
)
def test_busy_time_is_a_union_and_percentiles_come_from_all_instances(layers, options, path):
    summary = summarise(layers, **options)
    row = by_path(summary)[path]
    assert (row.count, row.gpu_ns, row.gpu_busy_ns) == (2, 80 * US, 60 * US)
    assert (row.cpu_p50_ns, row.cpu_max_ns) == (20 * US, 30 * US)
    assert [(kernel.name, kernel.events) for kernel in row.kernels] == [("gemm", 2)]
    computing = {
        "/".join(each.path): each.ns for each in explain(layers, **options).budget if each.kind == "compute"
    }
    assert computing == {path: 60 * US}


def test_time_that_autograds_thread_starves_follows_its_callers_new_name(tmp_path):
    operator = _event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 110, 80, tid=101)
    call, kernel = launch(180, "gemm", 181, 19)
    layers = [span(f"layer{number}", 10 * number, 5) for number in range(1, 5)]
    groups = (
        span("step", 0, 200),
        *layers,
        span("backward", 100, 100),
        [operator, call | {"tid": 101}, kernel],
    )
    path = write(tmp_path / "trace.json", *groups)
    starved = {each.path: each.ns for each in explain(path, fold=True).budget if each.kind == "starved"}
    assert starved == {("step",): 80 * US, ("step", "layer*"): 20 * US, ("step", "backward"): 81 * US}


trees = st.recursive(
    st.tuples(st.integers(0, 30), st.integers(1, 30)),
    lambda inner: st.tuples(st.sampled_from("abc"), st.lists(inner, max_size=3)),
    max_leaves=12,
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(trees, max_size=3))
def test_a_flat_row_counts_what_lies_inside_its_name_once(tmp_path_factory, program):
    events, durations, intervals = [], {}, {}

    def run(node, now, around):
        first, second = node
        if isinstance(first, int):
            events.append(launch(now, "gemm", now + first, second, stream=len(events)))
            for name in around:
                intervals.setdefault(name, []).append(range(now + first, now + first + second))
            return now + 2
        end = now + 1
        for child in second:
            end = run(child, end, around | {first})
        events.append(span(first, now, end + 1 - now))
        if first not in around:
            durations.setdefault(first, []).append(end + 1 - now)
        return end + 2

    run(("all", program), 10, set())
    rows = by_path(summarise(write(tmp_path_factory.mktemp("flat") / "trace.json", *events), by="name"))
    assert rows.keys() == durations.keys()
    for name, row in rows.items():
        own, work = durations[name], intervals.get(name, [])
        assert (row.count, row.cpu_ns, row.cpu_max_ns) == (len(own), sum(own) * US, max(own) * US)
        assert (row.gpu_ns, row.gpu_busy_ns) == (sum(map(len, work)) * US, len(set().union(*work)) * US)
    assert sum(row.cpu_self_ns for row in rows.values()) == rows["all"].cpu_ns
    assert sum(row.gpu_self_ns for row in rows.values()) == rows["all"].gpu_ns


def test_modules_of_one_name_go_to_their_own_classes_and_the_costliest_is_first(tmp_path):
    trace = write(
        tmp_path / "trace.json",
        module("0", "Linear", 0, 10),
        module("0", "Conv2d", 20, 30),
        module("head", "Linear", 60, 5),
        module("head (backward)", "Linear", 70, 7),
    )
    rows = [(row.path, row.cpu_ns // US) for row in summarise(trace, by="class").ranges]
    assert rows == [(("Conv2d",), 30), (("Linear",), 15), (("Linear (backward)",), 7)]


def test_a_trace_with_no_modules_says_how_to_get_classes(layers):
    with pytest.warns(TraceWarning, match="no range is a module's"):
        summarise(layers, by="class")


def test_a_backward_range_follows_its_forward_range(tmp_path):
    trace = write(tmp_path / "trace.json", span("h.0.attn", 0, 10), span("h.0.attn (backward)", 20, 10))
    assert list(by_path(summarise(trace, rename="*.attn=attention"))) == ["attention", "attention (backward)"]


def test_the_labels_of_a_replay_follow(tmp_path):
    call, first = launch(5, "a", 20, 10)
    second = {**first, "name": "b", "ts": first["ts"] + 10}
    trace = write(
        tmp_path / "trace.json", span("step", 0, 50), [{**call, "name": "cudaGraphLaunch"}, first, second]
    )
    nodes = [
        {"type": "kernel", "name": name, "path": [f"h.{at}"], "deps": [0] * at, "args": {"module": "Block"}}
        for at, name in enumerate("ab")
    ]
    graphs = {"format": "rangesvc.graphs", "version": 1, "graphs": [{"id": "g", "nodes": nodes}]}
    folded = summarise(trace, graphs=graphs, fold=True, slowest=1)
    by_class = summarise(trace, graphs=graphs, by="class")
    for row in (by_path(folded)["step/h.*"], folded.slowest[0].ranges[1], by_path(by_class)["Block"]):
        assert (row.count, row.gpu_ns) == (2, 20 * US)


def test_a_renamed_collective_is_still_one(tmp_path):
    trace = write(tmp_path / "trace.json", span("gloo:all_reduce", 0, 10), span("load", 20, 10))
    summary = summarise(trace, rename=["gloo:*=exchange", "load=input"])
    assert summary.is_communication("exchange") and not summary.is_communication("input")


def test_the_steps_can_be_chosen_by_a_new_name_and_a_glob_can_hold_brackets(tmp_path):
    names = ["step[EXTEND bs=1]", "step[DECODE bs=1]", "step[DECODE bs=2]"]
    trace = write(tmp_path / "trace.json", *(span(name, 20 * at, 10) for at, name in enumerate(names)))
    summary = summarise(trace, rename=["step[DECODE bs=*]=decode", "step*=prefill"], step="decode")
    assert {path: row.count for path, row in by_path(summary).items()} == {"prefill": 1, "decode": 2}
    assert len(summary.steps) == 2


def test_renaming_the_step_keeps_the_steps(layers):
    assert len(summarise(layers, rename="step=turn").steps) == 1


@pytest.mark.parametrize(
    "options", [{"rename": "nothing=x"}, {"step": "nothing"}, {"slowest": 1, "of": "nothing"}]
)
def test_a_glob_that_fits_nothing_is_noted(layers, options):
    with pytest.warns(TraceWarning, match="nothing: no .*range has such a name"):
        summarise(layers, **options)


@pytest.mark.parametrize("options", [{"rename": "a"}, {"rename": ["a="]}, {"rename": 3}, {"by": "size"}])
def test_bad_options_are_refused(layers, options):
    with pytest.raises(ValueError, match=r"GLOB=NAME|name, class"):
        summarise(layers, **options)


def test_a_saved_summary_leaves_empty_what_does_not_add_up(layers):
    summary = summarise(saved(layers), fold=True)
    row = by_path(summary)["step/layer*"]
    assert (row.count, row.cpu_ns, row.gpu_ns, row.cpu_max_ns) == (2, 40 * US, 80 * US, 30 * US)
    assert row.gpu_busy_ns is row.compute_ns is row.cpu_p50_ns is None
    assert sorted(map(repr, summary.budget.shares)) == sorted(
        map(repr, summarise(layers, fold=True).budget.shares)
    )


def test_a_saved_summary_keeps_busy_time_where_nothing_overlaps(tmp_path):
    groups = span("a1", 0, 10), span("a2", 20, 10), launch(2, "gemm", 10, 5), launch(22, "gemm", 30, 5)
    (row,) = summarise(saved(write(tmp_path / "trace.json", *groups)), fold=True, by="name").ranges
    assert row.gpu_busy_ns == 10 * US


def test_a_saved_summary_refuses_what_needs_the_trace(layers):
    for options in ({"by": "class"}, {"slowest": 1}):
        with pytest.raises(TraceError, match="give the trace"):
            summarise(saved(layers), **options)
    with pytest.raises(TraceError, match="saved with --by"):
        summarise([saved(layers, by="name"), write(layers.with_name("b.json"), span("a", 0, 1))], jobs=1)


def test_diff_views_a_summary_in_memory_as_it_does_a_trace_and_leaves_it_unchanged(layers):
    before = summarise(layers)
    diff = compare(before, layers, fold=True)
    assert {change.path: change.status for change in diff.ranges}[("step", "layer*")] == "same"
    assert before == summarise(layers)


def test_attention_over_all_layers_of_a_real_trace(shared_traces):
    summary = summarise(shared_traces.parent / "cases/traces/h100_qwen.json.gz", by="class")
    row = by_path(summary)["Qwen2Attention"]
    assert (row.count, row.gpu_ns) == (24, 15_548_670)
