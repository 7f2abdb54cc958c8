"""What release 0.1.0 pickled names modules that have moved since. It still loads, and works."""

import pickle
import sys
from pathlib import Path

import pytest

from rangesvc.testing import record

torch = pytest.importorskip("torch")

RELEASED = Path(__file__).with_name("released")


def names(work):
    with record() as recording:
        work().sum().backward()
    return {event.name for event in recording.ranges}


def test_a_model_that_keeps_its_handle_loads_with_no_ranges():
    model = torch.load(RELEASED / "model.pt", weights_only=False)
    with model.ranges:
        assert names(lambda: model(torch.ones(2))) == set()


def test_an_annotated_graph_loads_and_gives_the_same_result():
    graph = pickle.loads((RELEASED / "graph.pickle").read_bytes())
    model = torch.load(RELEASED / "model.pt", weights_only=False)
    assert torch.equal(graph(torch.ones(2)), model(torch.ones(2)))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="cloudpickle stores one Python's bytecode")
def test_functions_that_were_pickled_by_value_still_annotate():
    pytest.importorskip("cloudpickle")
    double, annotated, annotate_graph = pickle.loads((RELEASED / "functions.pickle").read_bytes())
    assert names(lambda: double(torch.ones(2, requires_grad=True))) == {"double", "double (backward)"}
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    graph = annotate_graph(torch.fx.symbolic_trace(model))
    assert names(lambda: graph(torch.ones(2))) == {"0"}
    with annotated(model):
        assert {"Sequential", "0 (backward)"} <= names(lambda: model(torch.ones(2)))
