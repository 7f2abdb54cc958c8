"""Where the labels of graph nodes come from, and how they reach a trace."""

import copy
import gzip
import json
import os
import pickle
from collections import Counter, defaultdict

import pytest

import rangesvc
from rangesvc.cli import main
from rangesvc.trace import TraceError
from rangesvc.trace.attribution.sources._load import load_labels
from tests.trace.summaries import by_path, launch, span, write


def call(name, start, tid=100, **args):
    times = {"ts": span("", start, 1)[0]["ts"], "dur": 1}
    return [{"ph": "X", "cat": "cuda_runtime", "name": name, "pid": 100, "tid": tid, **times, "args": args}]


def replay(*names, ids=False):
    events = [*span("step", 0, 50), *call("cudaGraphLaunch", 1, correlation=10**6)]
    for index, name in enumerate(names):
        (kernel,) = launch(None, name, 100 + 10 * index, 5)
        kernel["args"]["correlation"] = 10**6
        kernel["args"] |= {"graph id": 2, "graph node id": 2 << 32 | index} if ids else {}
        events.append(kernel)
    return events


def ranges(events):
    return [event["args"].get("range") for event in events if event["cat"] == "kernel"]


def labelled(events, source, **options):
    rangesvc.annotate_trace(events, source, **options)
    return ranges(events)


def graphs_file(deps=(0,), copies=1, **changes):
    nodes = [
        {"type": "kernel", "name": "a", "deps": [], "path": ["attn"], "args": {"heads": [8]}},
        {"type": "kernel", "name": "b", "deps": list(deps), "path": ["mlp"]},
    ]
    return {
        "format": "rangesvc.graphs",
        "version": 1,
        "graphs": [{"id": "g", "nodes": nodes}] * copies,
    } | changes


@pytest.mark.parametrize("save", [bytes, gzip.compress, b"\xef\xbb\xbf\r\n".__add__])
def test_the_commands_take_a_graphs_file_however_it_was_saved(tmp_path, capsys, save):
    trace, labels = write(tmp_path / "t.json", replay("a", "b")), tmp_path / "labels"
    labels.write_bytes(save(json.dumps(graphs_file()).encode()))
    assert main(["summary", str(trace), str(trace), "--graphs", str(labels), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["ranges"]
    assert {row["path"][-1]: row["gpu_events"] for row in rows} == {"step": 4, "attn": 2, "mlp": 2}
    assert main(["annotate", str(trace), "--graphs", str(labels), "-o", str(labels)]) == 2
    assert main(["annotate", str(trace), "--graphs", str(labels)]) == 0
    written, loaded = (json.loads(path.read_text()) for path in (tmp_path / "t.annotated.json", trace))
    assert rangesvc.annotate_trace(loaded, labels) == 2
    assert loaded["traceEvents"] == written["traceEvents"][:4]
    assert by_path(rangesvc.trace.load(trace).summary(graphs=labels))["step/mlp"].gpu_ns == 5000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (graphs_file(version=2), "version 2"),
        (graphs_file(format="rangesvc.summary"), "not a graphs file"),
        (graphs_file(deps=[-1]), "does not exist"),
        (graphs_file(deps=[1]), "cycle"),
        (graphs_file(deps=["0"]), r"nodes\[1\].deps"),
        (graphs_file(copies=2), "2 graphs have the id"),
        ({"1": [7]}, "tools id 1"),
        (json.dumps(graphs_file()).encode()[:-9], "cut short"),
        (pickle.dumps({1: ["a"]})[:-3], "pickle cannot be loaded"),
        (pickle.dumps({1: [os.getcwd]}), "only plain data"),
        (pickle.dumps({"weights": 1}), "no tools id"),
        (span("idle", 0, 1), "no labels to give"),
        (b"", "empty"),
    ],
)
def test_bad_labels_give_one_line_with_the_file_and_the_cause(tmp_path, content, cause):
    path = tmp_path / "labels"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(TraceError, match=f"^{path}: .*{cause}.*$"):
        load_labels(path)


@pytest.mark.parametrize("form", ["dict", "json", *range(pickle.HIGHEST_PROTOCOL + 1)])
def test_pytorch_annotations_label_a_trace_of_gpu_events_alone(tmp_path, form):
    scopes = [
        [{"name": "outer", "component": "x", "stream": 9}, {"str": "inner"}],
        [{"module_fqn": "layers.0"}],
        ["bare"],
    ]
    source = defaultdict(list, {2 << 32 | index: each for index, each in enumerate(scopes)})
    if form != "dict":
        data = json.dumps(source).encode() if form == "json" else pickle.dumps(source, form)
        (source := tmp_path / "annotations").write_bytes(data)
    events = replay("a", "b", "c", "d", ids=True)[2:]
    assert labelled(events, source) == ["inner", "layers.0", "bare", None]
    first, second = (event["args"] for event in events[:2])
    assert (first["component"], first["stream"], second["module_fqn"]) == ("x", 7, "layers.0")


def test_annotating_in_place_only_adds_and_can_be_repeated():
    odd = {"ph": "i", "cat": "odd", "name": "\ud800", "ts": 0.1, "args": {"loss": float("inf")}}
    events = [odd, {}, *replay("a", "b")]
    events[-1]["args"] = events[-2]["args"]
    before = copy.deepcopy(events)
    assert rangesvc.annotate_trace(events, graphs_file()) == 2
    once = copy.deepcopy(events)
    assert rangesvc.annotate_trace({"traceEvents": events}, graphs_file()) == 2
    assert events == once and events[:-2] == before[:-2]
    assert ranges(events[2:]) == ["step/attn", "step/mlp"]
    assert all(
        new["args"].items() > old["args"].items() for new, old in zip(events[-2:], before[-2:], strict=True)
    )
    assert rangesvc.annotate_trace(events, None) == 2
    assert events[-2]["args"] == before[-2]["args"] | {"range": "step", "range_match": "launch"}


def capture(at, names, fork=False):
    events = [*call("hipStreamBeginCapture", at), *call("hipStreamEndCapture", at + 90)]
    events += call("hipStreamWaitEvent", at + 2) if fork else []
    for index, name in enumerate(names, start=1):
        events += span("model", at + 10 * index, 8) + span(f"{name}{index}", at + 10 * index + 1, 5)
        events += call("hipLaunchKernel", at + 10 * index + 2, **({"kernel": name} if name else {}))
    return events


def test_each_capture_in_a_trace_is_a_graph_without_the_ranges_around_it():
    source = [
        *span("warm-up", 0, 999),
        *capture(100, "aa"),
        *capture(300, "bc"),
        *launch(150, "eager", 160, 1),
    ]
    assert [len(graph.nodes) for graph in load_labels(source).graphs] == [2, 2]
    events = replay("a", "a")
    assert labelled(events, source) == ["step/model/a1", "step/model/a2"]
    assert events[-1]["args"]["captured_in"] == ["warm-up"]
    assert labelled(replay("b", "c"), source) == ["step/model/b1", "step/model/c2"]


def test_a_capture_that_may_fork_claims_no_order():
    expected = ["step/model", "step/model", "step/model/b3"]
    assert labelled(replay("a", "a", "b"), capture(0, "aab", fork=True)) == expected


def test_a_capture_that_names_no_kernels_is_refused():
    with pytest.raises(TraceError, match="name no kernels"):
        load_labels(capture(0, [None, None]))


def eager_step(number, names, streams=(7, 7)):
    at = 100 * number
    events = span(f"ProfilerStep#{number}", at, 90) + span("step", at + 1, 80)
    for index, (name, stream) in enumerate(zip(names, streams, strict=True), start=1):
        start = at + 10 * index
        events += span(f"part{index}", start, 5) + launch(start + 1, name, start + 3, 1, stream)
    return events


def test_eager_steps_give_a_graph_for_each_kind_of_step():
    source = [*span("epoch", 0, 999), *eager_step(1, "aa"), *eager_step(2, "aa"), *eager_step(3, "ab")]
    source += eager_step(4, "aa")[:-1]
    assert len(load_labels(source).graphs) == 2
    assert labelled(replay("a", "a"), source) == ["step/part1", "step/part2"]


def test_eager_work_on_two_streams_has_no_order():
    assert labelled(replay("a", "a"), eager_step(1, "aa", streams=(7, 8))) == ["step", "step"]


def test_a_kernel_lost_from_the_eager_trace_does_not_shift_labels():
    assert labelled(replay("a"), eager_step(1, "aa")[2:-1]) == ["step"]


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def replays(events):
    launches = {
        each["args"]["correlation"]: [] for each in events if each.get("name", "").endswith("GraphLaunch")
    }
    for event in sorted(events, key=lambda event: event.get("ts", 0)):
        if event.get("cat") in ("kernel", "gpu_memset", "gpu_memcpy"):
            launches.get(event["args"]["correlation"], []).append(event)
    return list(launches.values())


def test_a_real_replay_is_labelled_from_its_eager_twin_even_with_a_kernel_gone(shared_traces):
    folder = shared_traces / "kineto-cuda-graph"
    trace, twin = folder / "manual_capture.json.gz", folder / "eager_twin_of_manual_capture.json.gz"
    events = load(trace)
    rangesvc.annotate_trace(events, twin)
    parts = {
        "## forward_pass ##": 11,
        "## loss_computation ##": 3,
        "## backward_pass ##": 21,
        "## optimizer.step ##": 1,
    }
    found = [Counter(event["args"]["range"].split("/")[2] for event in each) for each in replays(events)]
    assert found == [parts] * 7
    summary = rangesvc.trace.load(trace).summary(graphs=twin)
    assert summary.gpu.unattributed["no launch in the trace"].events >= 71

    whole = replays(events)[0]
    graph_launch = next(each for each in events if each.get("name") == "cudaGraphLaunch")
    cut, truth = [], []
    for gone in range(len(whole)):
        for event in [graph_launch, *whole[:gone], *whole[gone + 1 :]]:
            cut.append(
                event | {"ts": event["ts"] + 5000 * gone, "args": event["args"] | {"correlation": gone + 1}}
            )
            truth.append(event["args"].get("range", "").split("/")[2:])
    assert rangesvc.annotate_trace(cut, twin) > 36 * 33
    for event, path in zip(cut, truth, strict=True):
        given = event["args"]["range"].split("/") if "range" in event["args"] else []
        assert given == path[: len(given)]


def test_a_real_hip_replay_is_labelled_from_its_capture(shared_traces):
    folder = shared_traces / "kineto-hip-graph"
    events = load(folder / "sglang_decode.json.gz")
    rangesvc.annotate_trace(events, folder / "sglang_decode_capture_phase.json.gz", modules=True)
    (kernels,) = replays(events)
    assert [event["args"]["range_match"] for event in kernels] == ["order"] * 544
    assert sum("DecoderLayer_" in event["args"]["range"] for event in kernels) > 500


@pytest.mark.parametrize("name", ["low32_ids_annotated", "packed_ids"])
def test_real_node_ids_are_matched_in_both_encodings(shared_traces, name):
    def nodes(name):
        events = load(shared_traces / "kineto-node-ids" / f"train_loop_{name}.json.gz")
        return events, [event for event in events if event.get("args", {}).get("graph id")]

    def tools_id(event):
        return event["args"]["graph id"] << 32 | event["args"]["graph node id"]

    labels = {
        tools_id(event): json.loads(event["args"]["annotation"]) for event in nodes("low32_ids_annotated")[1]
    }
    events, replayed = nodes(name)
    rangesvc.annotate_trace(events, labels)
    assert [event["args"]["range_match"] for event in replayed] == ["node_id"] * 213
    assert all(event["args"]["range"].endswith(labels[tools_id(event)][-1]["name"]) for event in replayed)
