"""What `annotate_training` adds to a step. It cannot be undone, so each case has a process of its own."""

import time

import rangesvc
from benchmarks import harness

STEPS = 200
MODULE_CALLS = (2, 150)  # a small model's, and about GPT-2's


def measure(module_calls, backend):
    """The least time of a step. Its modules do nothing, so that noise does not hide what we add."""
    import torch

    torch.set_num_threads(1)
    if backend:
        rangesvc.configure(backend=backend)
        rangesvc.torch.annotate_training()
    layers = [torch.nn.Identity() for _ in range(module_calls - 2)]
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), *layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    loader = torch.utils.data.DataLoader(torch.ones(STEPS, 2), batch_size=None)

    def epoch():
        start = time.thread_time()
        for batch in loader:
            model(batch).sum().backward()
            optimizer.step()
        return (time.thread_time() - start) / STEPS

    return min(epoch() for _ in range(15))


def report():
    def cells(module_calls):
        cases = {"plain": None, "no tool": "noop", "recorded": "trace"}
        trials = {
            name: lambda backend=backend: harness.in_child(measure, module_calls, backend)
            for name, backend in cases.items()
        }
        times = harness.fastest(trials, 3)
        plain = times.pop("plain")
        return [f"{plain * 1e6:.0f}", *(f"{(seconds - plain) * 1e6:.1f}" for seconds in times.values())]

    harness.print_table(
        "annotate_training, in us a step; the target while recording is 50",
        ["module calls", "the plain step", "added, no tool", "added, recorded"],
        [(str(count), lambda count=count: cells(count)) for count in MODULE_CALLS],
    )
