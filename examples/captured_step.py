"""A training step, captured as one graph and replayed under torch.profiler. It needs PyTorch and a GPU.

RANGE_GRAPHS=graphs.json python examples/captured_step.py
rangesvc summary captured_step.json --graphs graphs.json
"""

import os
import sys

import rangesvc
from rangesvc import annotate

try:
    import torch
except ImportError:
    sys.exit("This example needs PyTorch and a GPU. Run: pip install 'rangesvc[torch]'")

TRACE = "captured_step.json"


def train_step(layers, optimizer, inputs, targets):
    with annotate("forward"):
        x = inputs
        for name, layer in layers.items():
            with annotate(name, args={"component": name}):
                x = layer(x)
    with annotate("loss"):
        loss = torch.nn.functional.mse_loss(x, targets)
    with annotate("backward"):
        loss.backward()
    with annotate("optimizer"):
        optimizer.step()
    return loss.detach()


def capture(layers, optimizer, inputs, targets):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # libraries set themselves up in their first calls, which a capture forbids
        for _ in range(3):
            train_step(layers, optimizer, inputs, targets)
            optimizer.zero_grad()
    torch.cuda.current_stream().wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = train_step(layers, optimizer, inputs, targets)
    return graph, loss


def main():
    if not torch.cuda.is_available():
        sys.exit(f"This example needs an NVIDIA or AMD GPU, and torch {torch.__version__} finds none.")
    graphs_file = os.environ.get("RANGE_GRAPHS") or "graphs.json"
    rangesvc.configure(graphs=graphs_file)

    encoder = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.GELU())
    layers = torch.nn.ModuleDict({"encoder": encoder, "head": torch.nn.Linear(1024, 16)}).cuda()
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.05)
    inputs, targets = torch.randn(256, 512).cuda(), torch.randn(256, 16).cuda()
    graph, loss = capture(layers, optimizer, inputs, targets)

    with torch.profiler.profile() as profiler:
        for _ in rangesvc.steps(range(10)):
            graph.replay()
        torch.cuda.synchronize()
    profiler.export_chrome_trace(TRACE)
    print(f"loss {loss.item():.3f}. Next, run: rangesvc summary {TRACE} --graphs {graphs_file}")


if __name__ == "__main__":
    main()
