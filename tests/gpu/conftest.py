"""Each test leaves its graphs file and trace in its own folder, which `--basetemp` keeps."""

import json

import pytest

import rangesvc


@pytest.fixture(autouse=True)
def torch(tmp_path):
    """torch, with capture mode on."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    rangesvc.configure(graphs=tmp_path / "graphs.json")
    yield torch
    rangesvc.configure(graphs=None)


@pytest.fixture
def capture(torch):
    """Warms `step` up and captures it. Returns torch's graph and our nodes."""

    def run(step, **options):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                step()
        known = len(rangesvc.graphs.annotations()["graphs"])
        graph = torch.cuda.CUDAGraph(**options)
        # NCCL's watchdog thread makes calls that the default mode forbids.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            step()
        [labelled] = rangesvc.graphs.annotations()["graphs"][known:]
        return graph, labelled["nodes"]

    return run


@pytest.fixture
def profile(torch, tmp_path):
    """Profiles three calls of `work`. Returns the GPU's events, labelled."""

    def run(work):
        with torch.profiler.profile() as profiler:
            for _ in range(3):
                work()
            torch.cuda.synchronize()
        profiler.export_chrome_trace(str(tmp_path / "trace.json"))
        trace = json.loads((tmp_path / "trace.json").read_bytes())
        rangesvc.annotate_trace(trace, rangesvc.graphs.annotations())
        kinds = ("kernel", "gpu_memcpy", "gpu_memset")
        return [event for event in trace["traceEvents"] if event.get("cat") in kinds]

    return run
