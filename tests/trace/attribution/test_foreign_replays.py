"""A replay never takes the labels of a graph that only looks like its own."""

import json

import pytest

from rangesvc import annotate_trace
from rangesvc.cli import main


def kernel(name, path):
    return {"type": "kernel", "name": name, "deps": [], "path": [path]}


def graphs_file(*graphs, **keys):
    listed = [{"id": f"g{number}", "nodes": nodes} for number, nodes in enumerate(graphs, start=1)]
    return {"format": "rangesvc.graphs", "version": 1, "graphs": listed, **keys}


def replay(*names, rank=None):
    common = {"ph": "X", "pid": 1, "tid": 1, "dur": 5}
    events = [
        {**common, "cat": "cuda_runtime", "name": "cudaGraphLaunch", "ts": 1, "args": {"correlation": 9}}
    ]
    for node, name in enumerate(names):
        args = {"correlation": 9, "stream": 7, "device": 0, "graph id": 2, "graph node id": node}
        events.append({**common, "cat": "kernel", "name": name, "pid": 0, "ts": 10 + 10 * node, "args": args})
    return {"traceEvents": events, "distributedInfo": {"rank": rank}}


def ranges(trace, labels):
    annotate_trace(trace, labels)
    return [event["args"].get("range") for event in trace["traceEvents"][1:]]


def test_a_cut_replay_of_a_graph_with_a_body_is_not_taken_for_a_plain_graph():
    with_body = [kernel("a", "outer"), kernel("b", "outer"), {"type": "graph", "deps": [], "path": []}]
    labels = graphs_file(with_body, [kernel("a", "x"), kernel("c", "y")])
    assert ranges(replay("a"), labels) == [None]
    assert ranges(replay("a", "c"), labels) == ["x", "y"]


@pytest.mark.parametrize(
    ("recorded", "traced", "path"), [(0, 1, None), (1, 1, "x"), (None, 1, "x"), (1, None, "x")]
)
def test_labels_are_refused_only_where_the_ranks_are_known_to_differ(recorded, traced, path):
    assert ranges(replay("a", rank=traced), graphs_file([kernel("a", "x")], rank=recorded)) == [path]


@pytest.fixture
def stages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rank in range(2):
        (tmp_path / f"t{rank}.json").write_text(json.dumps(replay("a", rank=rank)))
        (tmp_path / f"g{rank}.json").write_text(
            json.dumps(graphs_file([kernel("a", f"stage{rank}")], rank=rank))
        )
    return tmp_path


def test_each_trace_takes_its_own_ranks_file(stages, capsys):
    assert main(["summary", "t0.json", "t1.json", "--graphs", "g{rank}.json", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["ranges"]
    assert {row["path"][0]: row["gpu_events"] for row in found} == {"stage0": 1, "stage1": 1}


def test_the_summary_says_that_the_labels_are_another_ranks(stages, capsys):
    assert main(["summary", "t1.json", "--graphs", "g0.json"]) == 0
    assert "graph labels of another rank" in "".join(capsys.readouterr())


def test_a_ranks_labels_are_not_overwritten_by_the_annotated_trace(stages):
    before = (stages / "g1.json").read_text()
    assert main(["annotate", "t1.json", "--graphs", "g{rank}.json", "-o", "g1.json"]) == 2
    assert (stages / "g1.json").read_text() == before
