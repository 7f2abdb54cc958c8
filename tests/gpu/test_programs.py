"""The ways in which programs capture graphs, from capture to labelled trace."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rangesvc
from rangesvc import annotate

HERE = Path(__file__).resolve().parent


def labels_of(events, name):
    return [event["args"].get("range") for event in events if name in event["name"]]


def run_python(folder, *arguments):
    variables = {**os.environ, "RANGE_GRAPHS": "graphs.json"}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_self_test_passes(tmp_path):
    assert "self-test passed" in run_python(tmp_path, "-m", "rangesvc", "doctor", "--self-test")


def test_the_example_labels_its_training_step(tmp_path):
    run_python(tmp_path, HERE.parents[1] / "examples" / "captured_step.py")
    [graph] = json.loads((tmp_path / "graphs.json").read_text())["graphs"]
    assert {"forward", "loss", "backward", "optimizer"} <= {n["path"][0] for n in graph["nodes"] if n["path"]}


def test_identical_graphs_keep_their_own_labels(torch, capture, profile):
    x = torch.ones(4096, device="cuda")
    first, _ = capture(annotate("first")(lambda: x.sin_()))
    second, _ = capture(annotate("second")(lambda: x.sin_()))
    events = sorted(profile(lambda: (first.replay(), second.replay())), key=lambda event: event["ts"])
    assert labels_of(events, "sin_kernel")[-4:] == ["first", "second"] * 2


def test_a_labelled_graph_computes_what_eager_code_does(torch, capture):
    x, y = torch.rand(4096, device="cuda"), torch.empty(4096, device="cuda")
    graph, _ = capture(annotate("sine")(lambda: torch.sin(x, out=y)))
    x.add_(1)
    graph.replay()
    assert torch.equal(y, x.sin())


def test_a_failed_capture_raises_torchs_error_and_stores_nothing(tmp_path):
    program = """
import torch, rangesvc
x = torch.ones(8, device="cuda")
try:
    with torch.cuda.graph(torch.cuda.CUDAGraph()), rangesvc.annotate("illegal"):
        x.sum().item()
except RuntimeError:
    print("raised", rangesvc.graphs.annotations()["graphs"])
"""
    assert run_python(tmp_path, "-c", program) == "raised []\n"


def test_graphed_callables_are_labelled(torch, profile):
    x = torch.ones(4096, device="cuda", requires_grad=True)
    graphed = torch.cuda.make_graphed_callables(annotate("squash")(lambda x: x.tanh()), (x,))
    assert set(labels_of(profile(lambda: graphed(x)), "tanh_kernel")) == {"squash"}


def test_reduce_overhead_replays_run_inside_their_graphs_marker(torch, profile, tmp_path):
    pytest.importorskip("triton")
    compiled = torch.compile(lambda x: x.sin() + 1, mode="reduce-overhead")
    x = torch.ones(4096, device="cuda")
    for _ in range(3):
        compiled(x)
    graph = rangesvc.graphs.annotations()["graphs"][-1]
    assert any("triton" in (node.get("name") or "") for node in graph["nodes"])
    profile(lambda: compiled(x))
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    markers = [event["name"] for event in events if event.get("cat") == "user_annotation"]
    assert markers.count(f"rangesvc.replay:{graph['id']}") == 3


@pytest.mark.parametrize("attached", ["early", "late"])
def test_copies_and_memsets_get_no_wrong_label_whenever_the_profiler_attached(tmp_path, attached):
    run_python(tmp_path, HERE / "copies.py", attached)
    trace, graphs = (json.loads((tmp_path / name).read_bytes()) for name in ("trace.json", "graphs.json"))
    rangesvc.annotate_trace(trace, graphs)
    events = [e for e in trace["traceEvents"] if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    for name, path in {"sin_kernel": "first", "cos_kernel": "second", "tanh_kernel": "third"}.items():
        assert set(labels_of(events, name)) == {path}
    for name, path in {
        "emcpy": "copy",
        "copyBuffer": "copy",
        "emset": "clear",
        "fillBuffer": "clear",
    }.items():
        assert set(labels_of(events, name)) <= {path, "", None}
