"""A tool hears the same from `import rangesvc as nvtx` as from the nvtx package."""

import pytest

from tests import witnesses

nvtx = pytest.importorskip("nvtx")

PROGRAM = """
class Layer(nvtx.annotate):
    def __init__(self, number):
        super().__init__(f"layer {number}", color="red", domain="model")

assert nvtx.enabled() and isinstance(Layer(0), nvtx.annotate)
with Layer(1), nvtx.annotate("plain", payload=2):
    Layer(2)(lambda: nvtx.mark("inside"))()
io = nvtx.get_domain("io")
assert io is nvtx.get_domain("io") and isinstance(io, nvtx.Domain)
attributes = io.get_event_attributes("read", "green", "disk", 7)
io.push_range(attributes)
attributes.message = io.get_registered_string("wait")
attributes.category = io.get_category_id("network")
range_id = io.start_range(attributes)
assert isinstance(range_id, int)
io.pop_range()
io.end_range(range_id)
io.mark(attributes)
nvtx.mark("by id", domain="io", category=io.get_category_id("disk"))
"""

KEYWORDS = """
io.push_range(message="keywords", color=0x123456, payload=0.5)
io.mark(attributes, message="changed")
io.set_event_attributes(attributes, payload=None)
io.mark(attributes)
io.pop_range()
"""


def test_a_tool_hears_the_same(run_python, tmp_path):
    program = PROGRAM + (KEYWORDS if hasattr(nvtx.Domain, "set_event_attributes") else "")
    heard = {}
    for package in ("nvtx", "rangesvc"):
        (tmp_path / f"{package}-log").mkdir()
        tool = witnesses.nvtx_tool(tmp_path / f"{package}-log")
        run_python(f"import {package} as nvtx\n{program}", env=tool.env)
        calls = tool.calls("push", "pop", "start", "end", "mark", "category")
        heard[package] = [(call.call, call.domain, call.name, call.attributes) for call in calls]
    assert len(heard["nvtx"]) >= 15
    assert heard["rangesvc"] == heard["nvtx"]


def test_counters_reach_every_backend():
    import rangesvc

    if not hasattr(nvtx, "CounterSemantics"):
        pytest.skip("this nvtx has no counters")
    domain = rangesvc.get_domain("io")
    deltas = rangesvc.CounterSemantics(value_type=rangesvc.CounterValueType.DELTA)
    with rangesvc.testing.record() as recording:
        domain.get_counter("bytes", int, semantics=deltas).batch_submit([2, 3], [1, 2])
        domain.get_counter("queue", [("depth", "i4"), ("load", "f8")]).sample((4, 0.5))
    samples = [sample[:2] for sample in recording.counters]
    assert samples == [("bytes", 2), ("bytes", 5), ("queue.depth", 4), ("queue.load", 0.5)]
