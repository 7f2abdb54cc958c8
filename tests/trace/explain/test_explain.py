"""`explain` on small traces with one planted cause, and on real ones."""

import json
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesvc.cli import main
from rangesvc.trace import TraceWarning, explain, summarise
from rangesvc.trace.explain import CAVEATS, Entry, fold
from tests.trace.summaries import _event, launch, span, write

US = 1000


@pytest.fixture
def trace(tmp_path):
    return lambda *groups: write(tmp_path / "trace.json", *groups)


def steps(one_step, count=4, period=10_000):
    return [group for start in range(0, count * period, period) for group in one_step(start)]


def slow_loader(start, length=6000):
    return [
        span("step", start, 10_000),
        span("fetch", start, length),
        launch(start + length, "gemm", start + length + 1, 9999 - length),
    ]


def found(explanation):
    return [(each.kind, "/".join(each.path)) for each in explanation.findings if each.kind not in CAVEATS]


def notes(explanation):
    return " ".join(each.text for each in explanation.findings if each.kind in CAVEATS)


def test_the_json_is_the_librarys_result_and_adds_up(trace, capsys):
    path = trace(*steps(slow_loader))
    assert main(["explain", str(path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == explain(path).to_dict()
    assert (printed["format"], printed["version"], printed["steps"]) == ("rangesvc.explanation", 1, 4)
    assert sum(entry["ns"] for entry in printed["budget"]) == printed["period_ns"] == 40_000 * US
    assert printed["budget"][0] == {"kind": "starved", "path": ["step", "fetch"], "ns": 24_000 * US}


def test_the_text_opens_with_where_the_time_goes(trace, capsys):
    main(["explain", str(trace(*steps(slow_loader)))])
    text = " ".join(capsys.readouterr().out.split())
    assert text.startswith(
        'A step takes 10.00 ms on average: the GPU waits for the host for 60% of it (mostly in "step/fetch")'
    )
    assert "1. The GPU waits for the host for 6.00 ms a step (60%)" in text and "loader workers" in text


@pytest.mark.parametrize(
    "first", ["import rangesvc.trace.explain", "from rangesvc.trace.explain import fold"]
)
def test_the_name_is_the_function_whatever_is_imported_first(first):
    program = f"{first}; import rangesvc.trace; assert callable(rangesvc.trace.explain)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_time_between_steps_shows_in_explain_and_in_summary(trace, capsys):
    path = trace(*steps(lambda at: [span("step", at, 4000), launch(at, "gemm", at + 1, 3999)]))
    first = explain(path).findings[0]
    assert (first.kind, first.path, first.ns) == ("starved", (), 18_000 * US)
    assert "between steps" in first.text
    main(["summary", str(path)])
    rows = {line.split("  ")[0]: line.split() for line in capsys.readouterr().out.splitlines()}
    assert rows["(between steps)"][2:] == ["18ms", "18ms"]
    assert rows["step"][-1] == "47%"


@pytest.mark.filterwarnings("ignore::rangesvc.trace.TraceWarning")
def test_an_unfinished_step_is_in_no_share(tmp_path, capsys):
    hung = [{**span(name, 40_000, 0)[0], "ph": "B"} for name in ("step", "stuck")]
    whole = steps(lambda at: [span("step", at, 10_000), span("work", at + 1, 5000)])
    events = [
        event | {"cat": "range"} for group in (*whole, hung, span("tick", 900_000, 1)) for event in group
    ]
    path = tmp_path / "recording.json"
    header = {
        "ph": "M",
        "name": "rangesvc",
        "pid": 100,
        "args": {"format": "rangesvc.recording", "version": 1},
    }
    path.write_text(json.dumps([header, *events]))
    explanation = explain(path)
    assert (explanation.steps, explanation.period_ns) == (4, 40_000 * US)
    assert '"step/stuck" was still open' in notes(explanation)
    assert explanation.headline.endswith(
        'The last step never ended: "step/stuck" had been open for 860.00 ms.'
    )
    main(["summary", str(path)])
    assert next(line for line in capsys.readouterr().out.splitlines() if "work" in line).endswith("50%")


def test_a_host_that_waits_for_the_gpu_is_not_blamed(trace):
    def waits(at):
        sync = [_event("cuda_runtime", "cudaDeviceSynchronize", at + 10, 9985)]
        return [span("step", at, 10_000), launch(at, "gemm", at + 2, 9990), span("log", at + 9, 9990), sync]

    explanation = explain(trace(*steps(waits)))
    assert found(explanation) == [("compute", "step")]
    assert "gemm" in explanation.findings[0].text


def test_a_host_that_runs_ahead_has_no_slow_step(trace):
    ahead = [[span("step", 100 * n, 100), launch(100 * n, "gemm", 2 + 5000 * n, 5000)] for n in range(5)]
    assert found(explain(trace(*(group for step in ahead for group in step)))) == [("compute", "step")]


def test_the_headline_gives_the_pace_where_the_traces_ends_distort_the_mean(trace):
    behind = [[span("step", 100 * n, 100), launch(100 * n, "gemm", 8000 + 1000 * n, 1000)] for n in range(4)]
    explanation = explain(trace(launch(None, "gemm", 0, 8000), *(group for step in behind for group in step)))
    assert explanation.headline.startswith("A step takes 3.00 ms")
    assert explanation.headline.endswith("had finished earlier work, it takes 1.00 ms.")
    explanation = explain(trace(*steps(lambda at: [span("step", at, 2000)])))
    assert explanation.headline.startswith("A step takes 8.00 ms")
    assert explanation.headline.endswith("after the last one too, it takes 10.00 ms.")


def test_a_long_wait_of_launched_work_is_not_called_idle(trace):
    explanation = explain(trace(span("step", 0, 10_000), launch(0, "gemm", 9000, 1000)))
    assert "idle" not in explanation.headline + explanation.findings[0].text
    assert "may lack kernels" in explanation.findings[0].text


def test_a_small_loader_is_named_and_not_left_in_the_rest_of_the_step(trace):
    def step(at):
        return [span("step", at, 10_000), span("fetch", at, 800), span("train", at + 900, 9100)]

    assert found(explain(trace(*steps(step)))) == [("host", "step/train"), ("host", "step/fetch")]


def test_small_launches_in_many_layers_are_reported_once_above_them(trace):
    def layers(at):
        groups = [span("step", at, 1000), span("model", at, 999)]
        for layer, start in enumerate(range(at + 1, at + 990, 50)):
            groups += [span(f"layer{layer}", start, 48), launch(start + 40, "add", start + 41, 3)]
        return groups

    explanation = explain(trace(*steps(layers, period=1000)))
    assert found(explanation) == [("starved", "step/model")]
    assert "rangesvc advise" in explanation.findings[0].text


@pytest.mark.parametrize(
    ("name", "launched", "kind"),
    [("ncclDevKernel_AllReduce", 1, "communication"), ("gemm", None, "unknown"), ("gemm", 1, "queued")],
)
def test_each_kind_of_gpu_time_has_its_finding(trace, name, launched, kind):
    start = 3000 if kind == "communication" else 9000
    path = trace(
        span("step", 0, 10_000), launch(0, "gemm", 1, 2999), launch(launched, name, start, 10_000 - start)
    )
    assert explain(path).findings[0].kind == kind


def test_a_gap_names_its_operator_call_and_frame_and_the_wait_before_it(trace):
    def host(category, name, start, duration):
        return [_event(category, name, start, duration)]

    path = trace(
        span("step", 0, 10_000),
        launch(0, "gemm", 1, 2000),
        host("cpu_op", "aten::item", 10, 2000),
        host("cuda_runtime", "cudaStreamSynchronize", 20, 1985),
        host("python_function", "train.py(3): main", 0, 10_000),
        host("python_function", "train.py(9): grow", 2020, 6950),
        host("python_function", "torch/nn/functional.py(1): pad", 2021, 6940),
        host("cpu_op", "aten::zeros", 2030, 6900),
        host("cpu_op", "aten::empty", 2040, 6800),
        host("cuda_runtime", "cudaMalloc", 2050, 6000),
        launch(9000, "gemm", 9001, 999),
    )
    explanation = explain(path)
    [gap] = explanation.gaps
    assert (gap.ns, gap.operator.name, gap.call.name) == (7000 * US, "aten::zeros", "cudaMalloc")
    assert [(frame.name, frame.ns) for frame in gap.frames] == [("train.py(9): grow", 6950 * US)]
    assert gap.after.name == "cudaStreamSynchronize in aten::item"
    assert all(word in explanation.findings[0].text for word in ("grow", "aten::item", "allocating"))


def test_a_frame_round_the_whole_loop_is_not_named(trace):
    main_frame = [_event("python_function", "train.py(3): main", 0, 40_000)]
    [gap] = explain(trace(main_frame, *steps(slow_loader))).gaps
    assert gap.frames == []


def test_a_warm_up_is_named_with_the_time_that_a_step_takes_without_it(trace):
    later = [span("step", start, 1000) for start in range(50_000, 55_000, 1000)]
    explanation = explain(trace(span("step", 0, 50_000), span("compile", 1, 49_000), *later))
    assert explanation.headline.endswith("Without step 0, it takes 1.00 ms.")
    [slow] = [each for each in explanation.findings if each.kind == "slow_steps"]
    assert (slow.path, slow.ns) == (("step", "compile"), 49_000 * US) and "warm-up" in slow.text


def test_ranks_that_wait_for_a_straggler_are_not_blamed(tmp_path):
    for rank in range(4):

        def step(at, fetch=6000 if rank == 2 else 100):
            return [
                span("step", at, 10_000),
                span("fetch", at, fetch),
                launch(at + fetch, "gemm", at + fetch + 1, 3000),
                launch(at + fetch + 1, "ncclDevKernel_AllReduce", at + fetch + 3001, 6999 - fetch),
            ]

        write(tmp_path / f"rank{rank}.json", *steps(step, count=8))
    explanation = explain(tmp_path, jobs=1)
    assert explanation.headline.startswith('The others wait for rank 2, which is in "step/fetch".')
    assert found(explanation) == [("straggler", "step/fetch"), ("starved", "step/fetch")]
    assert explanation.findings[1].text.startswith("On rank 2: the GPU waits for the host for 6.00 ms")
    assert (explanation.steps, explanation.ranks, explanation.gaps[0].ns) == (32, 4, 6000 * US)


def test_what_was_assumed_is_said(trace):
    optimizer = [span("Optimizer.step#SGD.step", at, 10) for at in (0, 100, 200)]
    [other_gpu] = launch(None, "gemm", 50, 10)
    other_gpu |= {"pid": 1, "args": {"device": 1, "stream": 7}}
    path = trace(*optimizer, launch(20, "gemm", 30, 10), [other_gpu])
    assert "optimizer step" in notes(explain(path)) and "several GPUs" in notes(explain(path))
    with pytest.warns(TraceWarning):
        assert "--step typo gave no steps" in notes(explain(path, step="typo"))


def test_a_saved_summary_has_the_same_budget_unless_it_was_saved_without_one(trace, tmp_path):
    path, saved = trace(*steps(slow_loader)), tmp_path / "summary.json"
    summary = summarise(path)
    saved.write_bytes(msgspec.json.encode(summary))
    assert explain(saved).budget == explain(path).budget
    assert found(explain(saved)) == [("starved", "step/fetch")]
    summary.budget = None
    saved.write_bytes(msgspec.json.encode(summary))
    assert explain(saved).headline.startswith("Cannot tell") and explain(saved).budget == []


def test_views_rename_the_places_and_their_gaps(trace):
    path = trace(*steps(slow_loader))
    assert explain(path, rename=["fetch=input"]).gaps[0].path == ("step", "input")
    assert explain(path, by="name").gaps[0].path == ("fetch",)


PATHS = st.lists(st.sampled_from(["a", "b", "layer1", "layer2"]), max_size=3).map(tuple)


@settings(derandomize=True, max_examples=100)
@given(st.dictionaries(PATHS, st.integers(1, 1000), min_size=1))
def test_no_time_is_in_two_places(times):
    places = fold([Entry("host", path, ns) for path, ns in times.items()], sum(times.values()))
    assert places and all(sum(place.holds(path) for place in places) <= 1 for path in times)
    for place in places:
        assert place.ns == sum(ns for path, ns in times.items() if place.holds(path))


def test_a_real_gap_is_traced_to_its_python_frame(shared_traces):
    explanation = explain(shared_traces.parent / "cases/traces/h100_timesformer.json.gz")
    assert round(explanation.findings[0].ns / 1e6, 1) == 223.3
    frame = explanation.gaps[0].frames[0]
    assert frame.name.endswith(": preprocess") and round(frame.ns / 1e6, 1) == 217.5


def test_an_evaluation_between_steps_makes_no_step_slow(trace):
    starts = [0, 1000, 2000, 13_000, 14_000, 15_000]
    work = [group for start in starts for group in (span("step", start, 1000), span("forward", start, 900))]
    explanation = explain(trace(*work, span("evaluation", 3000, 10_000)))
    assert explanation.headline.startswith(
        "A step takes 1.00 ms on average, or 2.67 ms with its share of evaluation:"
    )
    assert found(explanation) == [("host", "evaluation"), ("host", "step/forward")]
    assert explanation.period_ns == 16_000 * US
