"""A data-parallel job on the CPU, in which rank 2 is slow to augment its batches.

rangesvc run -o 'traces/rank{rank}.json' -- torchrun --nproc-per-node 3 examples/slow_rank.py
"""

import time

import torch
import torch.distributed as dist

import rangesvc
from rangesvc import annotate

SLOW_RANK = 2

dist.init_process_group("gloo")
gradients = torch.ones(1000)
for _ in rangesvc.steps(range(20)):
    with annotate("augment"):
        time.sleep(0.05 if dist.get_rank() == SLOW_RANK else 0.02)
    with annotate("compute"):
        time.sleep(0.04)
    with annotate("wait for gradients"):
        dist.all_reduce(gradients)
dist.destroy_process_group()
