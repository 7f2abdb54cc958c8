"""The waits of FSDP and DDP, with two gloo ranks."""

import sys

import pytest

from rangesvc.trace import explain, summarise

pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::rangesvc.trace.TraceWarning")

FSDP = """
import time, torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2,))
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
for module in (*model, model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), 0.1)

def collate(rows):
    time.sleep(0.3 * dist.get_rank())
    return torch.stack(rows)

for batch in torch.utils.data.DataLoader(torch.ones(8, 4), collate_fn=collate):
    model(batch).sum().backward()
    optimizer.step()
dist.destroy_process_group()
"""


def on_two_ranks(run_python, option, program):
    run = [sys.executable, "-m", "rangesvc", "run", option, "-o", "{rank}.json", "--"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run_python(program, {"GLOO_SOCKET_IFNAME": "lo"}, prefix=[*run, *torchrun, "--no-python"])


def test_modules_alone_records_ddps_waits_so_the_late_rank_is_named(run_python, tmp_path):
    program = """
    import time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.BatchNorm1d(4))
    for _ in range(8):
        time.sleep(0.3 * dist.get_rank())
        model(torch.randn(2, 4)).sum().backward()
    dist.destroy_process_group()
    """
    on_two_ranks(run_python, "--modules", program)
    assert explain(sorted(tmp_path.glob("*.json"))).headline.startswith("The others wait for rank 1.")


def test_fsdps_waits_have_ranges_so_the_late_rank_is_named(run_python, tmp_path):
    on_two_ranks(run_python, "--torch", FSDP)
    counts = {"/".join(row.path): row.count for row in summarise(tmp_path / "0.json").ranges}
    assert counts["step"] == 8
    assert counts["step/Sequential/FSDP.wait"] == 16
    assert counts["step/backward/FSDP.wait"] >= 16
    headline = explain(sorted(tmp_path.glob("*.json"))).headline
    assert headline.startswith('The others wait for rank 1, which is in "step/fetch".')
