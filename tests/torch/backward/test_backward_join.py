"""`summary` joins backward operators to forward ranges, in real torch.profiler traces and with no hooks."""

import json
import threading

import pytest
import torch
from torch.profiler import profile, record_function
from torch.utils.checkpoint import checkpoint

import rangesvc.trace
from rangesvc.trace.attribution._attribute import attribute
from rangesvc.trace.attribution._backward import _Nodes
from rangesvc.trace.readers import read


def inside(function, *arguments):
    with record_function("module"):
        return function(*arguments)


def side_loss(x):
    kept = []
    y = inside(lambda v: (kept.append(v.cos()), v.sin())[1], x.exp())
    return y + kept[0]


def view_then_in_place(x):
    y = x.clone()
    inside(lambda v: v[:2].sin_(), y)
    return y.exp()


def checkpointed(reentrant):
    return lambda x: checkpoint(lambda v: inside(torch.sin, v.exp()).tanh(), x, use_reentrant=reentrant)


# Each has the backward nodes that the module made; no other node may land in it.
CASES = {
    "a chain": (lambda x: inside(lambda v: v.sin().cos(), x.exp()).tanh(), ["Cos", "Sin"]),
    "an input that needs no grad": (lambda x: inside(lambda v: v * x, torch.ones(4)).exp(), ["Mul"]),
    "in place on the output": (lambda x: inside(torch.sin, x).relu_(), ["Sin"]),
    "in place on the input": (lambda x: inside(torch.relu_, x.sin()).exp(), ["Relu"]),
    "a view, then in place": (view_then_in_place, ["torch::autograd::CopySlices"]),
    "branches": (lambda x: inside(lambda v: v.sin() * v.cos(), x) + x.exp(), ["Cos", "Mul", "Sin"]),
    "a reused module": (lambda x: inside(torch.sin, inside(torch.sin, x).exp()), ["Sin", "Sin"]),
    "a dict output": (lambda x: inside(lambda v: {"a": v.sin()}, x)["a"].exp(), ["Sin"]),
    "a side loss": (side_loss, ["Cos", "Sin"]),
    "checkpointing": (checkpointed(False), ["Sin"]),
    "reentrant checkpointing": (checkpointed(True), ["Sin"]),
}


def trace_of(model, path):
    x = torch.rand(4, requires_grad=True)
    with profile() as profiler:
        with record_function("forward"):
            loss = model(x).sum()
        with record_function("backward"):
            loss.backward()
    profiler.export_chrome_trace(str(path))
    return path


@pytest.mark.parametrize("case", CASES)
def test_a_module_gets_the_backward_of_its_own_operators_alone(case, tmp_path):
    model, expected = CASES[case]
    timeline = read(trace_of(model, tmp_path / "trace.json"))
    result = attribute(timeline)
    names = [timeline.names[name] for name in timeline.slices.name[_Nodes(timeline).rows]]
    paths = [result.paths.names(path) for path in result.backward.path]
    own = [name for name, path in zip(names, paths, strict=True) if path == ("forward", "module")]
    assert sorted(name.split(" ")[1].split("Backward")[0] for name in own) == expected
    assert set(paths) <= {(), ("forward",), ("forward", "module")}


def test_the_table_shows_forward_and_backward_side_by_side(tmp_path, capsys):
    from rangesvc.cli import main

    path = trace_of(CASES["a chain"][0], tmp_path / "trace.json")
    rows = {row.path: row for row in rangesvc.trace.load(path).summary().ranges}
    inner, outer = rows["forward", "module"].backward_cpu_ns, rows["forward",].backward_cpu_ns
    assert 0 < inner < outer < rows["backward",].cpu_ns
    assert main(["summary", str(path)]) == 0
    assert capsys.readouterr().out.split()[:5] == ["range", "count", "CPU", "self", "bwd"]


def test_backward_kernels_follow_their_forward_range(shared_traces):
    summary = rangesvc.trace.load(
        shared_traces / "kineto-cuda-graph/eager_twin_of_manual_capture.json.gz"
    ).summary()
    rows = {row.path[-1]: row for row in summary.ranges}
    joined = rows["## forward_pass ##"].backward_gpu_ns + rows["## loss_computation ##"].backward_gpu_ns
    assert 0.99 * rows["## backward_pass ##"].gpu_ns < joined <= rows["## backward_pass ##"].gpu_ns


def test_a_node_whose_forward_precedes_the_trace_joins_nothing(tmp_path):
    loss = torch.rand(4, requires_grad=True).sin().sum()
    with profile() as profiler:
        inside(torch.cos, torch.rand(4, requires_grad=True))
        loss.backward()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    assert "SinBackward0" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))
    assert not any(
        row.backward_cpu_ns for row in rangesvc.trace.load(tmp_path / "trace.json").summary().ranges
    )


def test_a_range_that_ends_on_another_thread_encloses_nothing(tmp_path):
    with profile() as profiler:
        rangesvc.start("handed over")
        thread = threading.Thread(target=rangesvc.stop, args=("handed over",))
        thread.start()
        thread.join()
        inside(torch.sin, torch.rand(4))
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    paths = [row.path for row in rangesvc.trace.load(tmp_path / "trace.json").summary().ranges]
    assert paths == [("handed over",), ("module",)]
