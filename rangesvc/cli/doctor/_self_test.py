"""`rangesvc doctor --self-test`: captures, replays and profiles a forked graph, and checks its labels."""

from __future__ import annotations

import json
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import rangesvc
from rangesvc import annotate

# Each range runs an operator of its own, so a kernel's name says which label is right.
EXPECTED = {
    "sin_kernel": "stem",
    "cos_kernel": "branches/left",
    "exp_kernel": "branches/right",
    "tanh_kernel": "head",
}
_REPLAYS = 3


def run() -> dict[str, Any]:
    """Return `kernels`, the number checked, and `failures`, which is empty if the test passed."""
    try:
        torch = import_module("torch")
    except (ImportError, OSError) as error:
        return _failed(f"it needs a GPU and PyTorch ({error}). Run: pip install 'rangesvc[torch]'")
    if not torch.cuda.is_available():
        return _failed(f"it needs a GPU, and torch {torch.__version__} finds none")
    with tempfile.TemporaryDirectory() as folder:
        # The user's own files stay as they are.
        rangesvc.configure(backend="noop", output=None, ranks=None, graphs=Path(folder, "graphs.json"))
        if rangesvc.status()["disabled"]:
            return _failed("RANGE_DISABLE turns capture mode off. Unset it")
        try:
            return check(_labelled_trace(torch, Path(folder)))
        except Exception as error:  # torch reports a GPU's faults with many types
            return _failed(f"{type(error).__name__}: {error}")
        finally:
            rangesvc.configure(graphs=None)


def _failed(reason: str) -> dict[str, Any]:
    return {"kernels": 0, "failures": [reason]}


def forked_step(torch: Any, x: Any, side: Any) -> None:
    origin = torch.cuda.current_stream()
    with annotate("stem"):
        x[0].sin_()
    with annotate("branches"):
        side.wait_stream(origin)
        with annotate("left"):
            x[0].cos_()
        with annotate("right"), torch.cuda.stream(side):
            x[1].exp_()
        origin.wait_stream(side)
    with annotate("head"):
        x.tanh_()


def _labelled_trace(torch: Any, folder: Path) -> dict[str, Any]:
    x, side, graph = torch.zeros(2, 4096, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    forked_step(torch, x, side)  # loads the kernels
    with torch.cuda.graph(graph):
        forked_step(torch, x, side)
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        for _ in range(_REPLAYS):
            graph.replay()
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(folder / "trace.json"))
    trace: dict[str, Any] = json.loads((folder / "trace.json").read_bytes())
    rangesvc.annotate_trace(trace, import_module("rangesvc.graphs").annotations())
    return trace


def check(trace: dict[str, Any]) -> dict[str, Any]:
    kernels = [event for event in trace["traceEvents"] if event.get("cat") == "kernel"]
    checked, failures = 0, []
    for name, path in EXPECTED.items():
        labels = [event["args"].get("range") for event in kernels if name in event["name"]]
        checked += len(labels)
        if not labels:
            failures.append(f"the profiler recorded no {name}. Is another profiler attached?")
        for label in dict.fromkeys(labels):
            if label != path:
                failures.append(f"{name} should be labelled {path}, but has {label or 'no label'}")
    return {"kernels": checked, "failures": failures}
