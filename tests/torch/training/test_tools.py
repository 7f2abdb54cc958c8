"""The loop that `--torch` finds, as torch.profiler and causal experiments see it."""

import json
import sys

import pytest

pytest.importorskip("torch")

PARTS = """
import time, torch
net = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
"""


def test_no_range_crosses_an_event_of_torchs(run_python, tmp_path):
    program = """
import rangesvc
rangesvc.torch.annotate_training()
with torch.profiler.profile() as profile:
    for batch in torch.utils.data.DataLoader(torch.ones(2, 2)):
        net(batch).sum().backward()
        optimizer.step()
    for batch in torch.utils.data.DataLoader(torch.ones(2, 2)):
        optimizer.step(lambda: net(batch).sum().backward())
profile.export_chrome_trace("trace.json")
"""
    run_python(PARTS + program)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    events = [event for event in events if event.get("cat") == "user_annotation"]
    for name in ("step", "Linear", "backward", "optimizer.step"):
        assert sum(event["name"] == name for event in events) == 4
    spans = [(event["ts"], event["ts"] + event["dur"]) for event in events]
    assert not [(one, other) for one in spans for other in spans if one[0] < other[0] < one[1] < other[1]]


def test_causal_experiments_take_its_steps_as_progress(run_python):
    program = """
def collate(rows):
    time.sleep(0.004)
    return torch.stack(rows)

for batch in torch.utils.data.DataLoader(torch.ones(300, 2), collate_fn=collate):
    net(batch).sum().backward()
    optimizer.step()
"""
    causal = ["causal", "run", "--torch", "--modules", "--ranges", "fetch", "--duration", "0.05", "--"]
    result = run_python(PARTS + program, prefix=[sys.executable, "-m", "rangesvc", *causal])
    assert "experiments in" in result.stderr
    assert "fetch" in result.stdout
