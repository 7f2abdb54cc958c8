"""Profiles a graph with a copy and a memset. Usage: copies.py early|late, in a folder for its files."""

import sys

import torch

from rangesvc import annotate


def step():
    with annotate("first"):
        x.sin_()
    with annotate("copy"):
        y.copy_(x)
    with annotate("second"):
        y.cos_()
    with annotate("clear"):
        x.zero_()
    with annotate("third"):
        y.tanh_()


x, y = torch.ones(4096, device="cuda"), torch.ones(4096, device="cuda")
step()
if sys.argv[1] == "early":  # the profiler then attaches before the graph is instantiated
    with torch.profiler.profile():
        step()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    step()
with torch.profiler.profile() as profiler:
    for _ in range(3):
        graph.replay()
    torch.cuda.synchronize()
profiler.export_chrome_trace("trace.json")
