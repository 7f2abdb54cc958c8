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
