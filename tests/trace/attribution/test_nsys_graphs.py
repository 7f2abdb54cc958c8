"""The labels that an Nsight Systems export holds for the nodes of its graphs."""

import pytest

from rangesvc.trace.attribution import attribute
from rangesvc.trace.attribution.sources._load import load_labels
from rangesvc.trace.readers import read
from tests.trace.vendor_traces import work_paths, write_tables

ONE, TWO = (1 << 48 | pid << 24 | pid for pid in (5, 6))
STRINGS = [
    "cudaStreamBeginCapture_v10000",
    "cudaStreamEndCapture_v10000",
    "cudaGraphInstantiateWithFlags_v11040",
    "cudaGraphLaunch_v10000",
    "void scale<(int)4>(float *)",
]


def node(graph, index):
    return graph << 32 | index


def export(path, owners, *, capture_calls=True):
    """Each process captures two nodes, clones the graph, instantiates the clone and replays it."""
    ranges, calls, nodes, kernels = [], [], [], []
    for tid, (first, second) in owners.items():
        spans = [(0, 100, "warm-up"), (15, 25, first), (30, 40, second), (200, 300, "decode")]
        ranges += [(start, end, 59, text, tid) for start, end, text in spans]
        calls += [(10, 11, tid, 1, 0), (50, 51, tid, 2, 1)] * capture_calls
        calls += [(60, 70, tid, 3, 2), (210, 211, tid, 4, 3)]
        nodes += [(20, tid, node(1, 0), None), (35, tid, node(1, 1), None), (66, tid, node(3, 2), None)]
        for index in (0, 1):
            nodes += [(55, tid, node(2, index), node(1, index)), (64, tid, node(3, index), None)]
            nodes += [(65, tid, node(3, index), node(2, index))]
        kernels += [(400 + i, 401 + i, tid, 4, 4, node(3, i), 8, 1, 1, 32, 1, 1) for i in range(3)]
    shape = "gridX gridY gridZ blockX blockY blockZ"
    return write_tables(
        path / "report.sqlite",
        StringIds=("id value", list(enumerate(STRINGS))),
        NVTX_EVENTS=("start end eventType text globalTid", ranges),
        CUPTI_ACTIVITY_KIND_RUNTIME=("start end globalTid correlationId nameId", calls),
        CUDA_GRAPH_NODE_EVENTS=("start globalTid graphNodeId originalGraphNodeId", nodes),
        CUPTI_ACTIVITY_KIND_KERNEL=(
            f"start end globalPid correlationId demangledName graphNodeId {shape}",
            kernels,
        ),
    )


@pytest.mark.parametrize("capture_calls", [True, False])
def test_clone_chains_lead_to_the_ranges_of_the_same_process(tmp_path, capture_calls):
    timeline = read(export(tmp_path, {ONE: "ab", TWO: "cd"}, capture_calls=capture_calls))
    assert work_paths(timeline) == ["decode/a", "decode/b", "decode", "decode/c", "decode/d", "decode"]
    found = attribute(timeline)
    assert found.labels[found.work_label[0]].args == {"captured_in": ["warm-up"]}
    assert timeline.shapes == [((8, 1, 1), (32, 1, 1))]


def test_a_mangled_name_matches_the_spelling_of_nsys(tmp_path):
    nodes = [{"type": "kernel", "name": "_Z5scaleILi4EEvPf", "deps": [], "path": [name]} for name in "xyz"]
    labels = load_labels({"format": "rangesvc.graphs", "version": 1, "graphs": [{"id": "g", "nodes": nodes}]})
    timeline = read(export(tmp_path, {ONE: "ab"}))
    assert work_paths(timeline, graphs=labels) == ["decode/x", "decode/y", "decode/z"]
