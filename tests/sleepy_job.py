"""A four-rank torchrun job whose modules sleep for fixed times. Real work is too noisy on a few cores.

One launch trains three times, since starting four ranks takes longer than the training.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

RANKS = 4
STEPS = 12
WARM_UP_STEPS = 3
SLEEP_MS = {"embed": 40, "encoder": 60, "decoder": 60, "head": 40}
SLOW_RANK, SLOW_MODULE, EXTRA_MS = 2, "decoder", 150
RUNS = ("healthy", "healthy_again", "slowed")
TIMEOUT_S = 300


class Folders(NamedTuple):
    """Each holds a trace for every rank."""

    healthy: Path
    healthy_again: Path
    slowed: Path


class Jobs(NamedTuple):
    recordings: Folders
    profiles: Folders  # from torch.profiler
    slow_rank: int = SLOW_RANK
    slow_module: str = SLOW_MODULE


def launch(folder):
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("RANGE_")}
    search_path = [str(Path(__file__).resolve().parents[1]), *filter(None, [env.get("PYTHONPATH")])]
    env |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(search_path)}
    result = subprocess.run(
        [*torchrun, *rendezvous, "-m", "tests.sleepy_job"],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return Jobs(*(Folders(*(folder / kind / run for run in RUNS)) for kind in ("recordings", "profiles")))


def main():
    import torch
    from torch import distributed, nn

    import rangesvc
    from rangesvc.torch import annotate_modules

    class Sleeper(nn.Linear):
        def __init__(self, ms):
            super().__init__(4, 4)
            self.ms = ms

        def forward(self, x):
            time.sleep(self.ms / 1000)
            return super().forward(x)

    def train(steps):
        for batch in rangesvc.steps([torch.ones(2, 4)] * steps):
            with rangesvc.annotate("forward"):
                loss = replica(batch).sum()
            with rangesvc.annotate("backward"):
                loss.backward()

    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    model = nn.Sequential()
    for name, ms in SLEEP_MS.items():
        model.add_module(name, Sleeper(ms))
    replica = nn.parallel.DistributedDataParallel(model)
    annotate_modules(replica, ddp=True)
    train(WARM_UP_STEPS)
    for run in RUNS:
        if run == "slowed" and rank == SLOW_RANK:
            model.get_submodule(SLOW_MODULE).ms += EXTRA_MS
        rangesvc.configure(backend="trace,torch", output=f"recordings/{run}/rank{{rank}}.json")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            distributed.barrier()
            train(STEPS)
        os.makedirs(f"profiles/{run}", exist_ok=True)
        profiler.export_chrome_trace(f"profiles/{run}/rank{rank}.json")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
