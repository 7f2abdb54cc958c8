"""Live backward ranges in a real torch.profiler trace."""

import pytest

torch = pytest.importorskip("torch")

import rangesvc.trace  # noqa: E402
from rangesvc.torch import annotate_modules  # noqa: E402
from tests.perfetto import import_errors  # noqa: E402


@pytest.fixture
def trace(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh())
    with annotate_modules(model), torch.profiler.profile() as profiler:
        model(torch.ones(1, 2)).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    return tmp_path / "trace.json"


def test_perfetto_drops_no_event(trace):
    assert not import_errors(trace)


def test_every_module_has_a_backward_range_and_backward_time(trace):
    rows = {"/".join(row.path): row for row in rangesvc.trace.load(trace).summary().ranges}
    for name in ("0", "1"):
        assert f"Sequential (backward)/{name} (backward)" in rows
        assert rows[f"Sequential/{name}"].backward_cpu_ns > 0


@pytest.mark.parametrize("record_shapes", [False, True])
def test_a_split_range_counts_once_for_each_call_and_pass(tmp_path, record_shapes):
    shared = torch.nn.Linear(2, 2)
    model = torch.nn.Sequential(shared, shared)
    with annotate_modules(model), torch.profiler.profile(record_shapes=record_shapes) as profiler:
        for _ in range(3):
            model(torch.ones(1, 2)).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    rows = rangesvc.trace.load(tmp_path / "trace.json").summary().ranges
    assert [row.count for row in rows if row.path[0] == "Sequential (backward)"] == [3, 6]
