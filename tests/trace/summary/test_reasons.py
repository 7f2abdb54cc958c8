"""A saved summary's reasons are stored names."""

import json

import pytest

from rangesvc import trace
from rangesvc.cli import main
from rangesvc.trace.summary import remedy_for
from tests.trace.summaries import launch, span, write

# Saved summaries hold these. Add to the list, but never reword one.
RELEASED = [
    "no launch in the trace",
    "launched outside every range",
    "launched while unrelated start/end ranges were open",
    "launched by autograd for an unknown thread",
    "launched by autograd outside any backward operator",
    "no graph labels given",
    "no known graph explains the replay",
    "indistinguishable nodes or graphs",
    "replay of a graph that the labels lack",
    "child or conditional graphs",
    "nameless nodes and no replay marker",
    "no node ids in the trace",
    "node that the labels lack",
    "graph traced as a whole",
    "graph labels of another rank",
]


def test_every_released_reason_is_still_known():
    assert [reason for reason in RELEASED if remedy_for(reason) is None] == []


def test_an_unknown_reason_is_shown_as_text_and_merges(tmp_path, capsys):
    pytest.importorskip("plotly")
    events = span("work", 0, 100), launch(10, "kernel", 20, 5)
    saved = trace.load(write(tmp_path / "trace.json", *events)).summary().to_dict()
    saved["gpu"]["unattributed"] = {"<new>\x1b": {"events": 1, "ns": 1000}}
    saved["gpu"]["graph_unmatched"] = {"newer": {"events": 1, "ns": 1000}}
    paths = [str(tmp_path / name) for name in ("a.json", "b.json")]
    for path in paths:
        with open(path, "w") as file:
            json.dump(saved, file)

    assert main(["summary", *paths]) == 0
    table = capsys.readouterr().out
    assert "Unattributed, <new>\\x1b: 2 of 2 GPU events" in table
    assert "newer: 2 of 2 graph events, 2.00 us. They count" in table
    assert main(["diff", *paths]) == 0
    assert main(["report", *paths, "-o", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "<td>&lt;new&gt;" in page and "<td>newer</td>" in page
