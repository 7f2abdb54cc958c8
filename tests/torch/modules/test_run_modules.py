"""`rangesvc run --modules` on scripts that know nothing of rangesvc."""

import json
import subprocess
import sys
import venv
from importlib.util import find_spec

import pytest

RANGESVC = [sys.executable, "-m", "rangesvc"]
RUN = [*RANGESVC, "run", "--modules", "-o", "out.{pid}.json", "--"]

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")

MODEL = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(2, 2), nn.Tanh())

        def forward(self, x):
            return self.body(x)

    x = torch.ones(2)
"""


def counts(folder):
    command = [*RANGESVC, "summary", "--json", *folder.glob("out.*.json")]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["ranges"]
    return {"/".join(row["path"]): row["count"] for row in rows}


@needs_torch
def test_a_worker_of_torchrun_and_its_spawned_child_get_forward_and_backward_ranges(run_python, tmp_path):
    program = """
    def train():
        Net()(x).sum().backward()

    if __name__ == "__main__":
        train()
        child = torch.multiprocessing.get_context("spawn").Process(target=train)
        child.start()
        child.join()
    """
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *loopback, "--no-python"]
    run_python(MODEL + program, prefix=[*RUN, *torchrun])
    forward = ["Net", "Net/body", "Net/body/body.0", "Net/body/body.1"]
    backward = ["/".join(f"{name} (backward)" for name in path.split("/")) for path in forward]
    assert counts(tmp_path) == dict.fromkeys(forward + backward, 2)
    assert len(list(tmp_path.glob("out.*.json"))) == 2  # none from torchrun itself


@needs_torch
def test_parts_slices_and_the_scripts_own_annotations_give_no_wrong_or_double_range(run_python, tmp_path):
    program = """
    from rangesvc import annotate
    from rangesvc.torch import annotate_modules

    net, own = Net(), Net()
    with annotate("part first"):
        net.body[1](x)
    net(x)
    with annotate("slice"):
        net.body[1:](x)
    annotate_modules(own, depth=1)
    with annotate("own"):
        own(x)
    """
    run_python(MODEL + program, prefix=RUN)
    expected = ["part first", "part first/Tanh", "Net", "Net/body", "Net/body/body.0", "Net/body/body.1"]
    expected += ["slice", "slice/Sequential", "slice/Sequential/body.1", "own", "own/Net", "own/Net/body"]
    assert counts(tmp_path) == dict.fromkeys(expected, 1)


@needs_torch
def test_compiled_graphs_are_the_same(run_python, tmp_path):
    program = """
    def backend(gm, inputs):
        print("graph", [node.name for node in gm.graph.nodes if node.op == "call_function"])
        return gm

    net = Net()
    function = torch.compile(lambda x: net(x) + 1, backend=backend, fullgraph=True)
    model = torch.compile(Net(), backend=backend, fullgraph=True)
    for _ in range(2):
        function(x), model(x), net(x)
    """
    plain, annotated = (
        [line for line in run_python(MODEL + program, prefix=prefix).stdout.splitlines() if "graph [" in line]
        for prefix in ([], RUN)
    )
    assert len(plain) == 2
    assert annotated == plain
    assert {path: count for path, count in counts(tmp_path).items() if "body" not in path} == {
        "Net": 2,
        "Net#2": 2,
    }


def test_the_users_sitecustomize_still_runs_and_nothing_is_imported_before_torch(run_python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'user'")
    program = "import sitecustomize, sys; print(sitecustomize.OWNER, 'rangesvc' in sys.modules)"
    result = run_python(program, prefix=RUN)
    assert result.stdout.startswith("user False\n")
    assert "calls a PyTorch module" in result.stderr


def test_a_python_without_rangesvc_runs_the_program_and_says_why_it_has_no_ranges(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "bare", symlinks=True)
    (tmp_path / "torch.py").write_text("print('imported')")
    command = [*RUN, tmp_path / "bare/bin/python", "-c", "import torch"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, "imported")
    assert "cannot import rangesvc" in result.stderr
