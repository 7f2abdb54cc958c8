"""What module ranges add to a call and to a training step, beside empty hooks and emit_nvtx."""

import contextlib
import time
from inspect import unwrap
from unittest import mock

import rangesvc
from benchmarks import harness

LAYERS = 50


def _variants(model):
    """Context managers by name, each of which instruments `model` in one way."""
    import torch

    from rangesvc.torch import annotate_modules

    @contextlib.contextmanager
    def empty_hooks():
        with contextlib.ExitStack() as hooks:
            for module in model.modules():
                hooks.enter_context(module.register_forward_pre_hook(lambda module, args: None))
                hooks.enter_context(module.register_forward_hook(lambda module, args, output: None))
            yield

    @contextlib.contextmanager
    def ranges(backend, backward):
        rangesvc.configure(backend=backend)
        # Backward ranges wrap the engine for good, which must not count against the other variants.
        engine = torch.autograd._engine_run_backward
        with annotate_modules(model, backward=backward), contextlib.ExitStack() as stack:
            if not backward:
                stack.enter_context(mock.patch("torch.autograd._engine_run_backward", unwrap(engine)))
            yield
        rangesvc.configure(backend="noop")

    @contextlib.contextmanager
    def emit_nvtx():
        with mock.patch("torch.cuda.synchronize"), torch.autograd.profiler.emit_nvtx():
            yield

    variants = {
        "plain": contextlib.nullcontext,
        "an empty hook pair": empty_hooks,
        "forward and backward, no tool": lambda: ranges("noop", True),
        "forward, recorded": lambda: ranges("trace", False),
        "forward and backward, recorded": lambda: ranges("trace", True),
    }
    return {**variants, "emit_nvtx": emit_nvtx} if torch.version.cuda else variants


def _added_seconds(model, step, rounds):
    """The plain step's time, and what each variant adds to it."""

    def trial(instrumented):
        def run():
            with instrumented():
                step()
                start = time.thread_time()
                step()
                return time.thread_time() - start

        return run

    times = harness.fastest({name: trial(each) for name, each in _variants(model).items()}, rounds)
    plain = times.pop("plain")
    return plain, {name: seconds - plain for name, seconds in times.items()}


def measure_layers():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(LAYERS)))
    x = torch.ones(1, 2)
    return _added_seconds(model, lambda: model(x).sum().backward(), 100)[1]


def measure_gpt2():
    """The cost is timed on a narrow model with the same nodes: in the full one, noise hides it."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    def build(**sizes):
        model = GPT2LMHeadModel(GPT2Config(n_layer=6, **sizes))
        tokens = torch.zeros(1, 8 if sizes else 128, dtype=torch.long)
        return model, lambda: model(tokens, labels=tokens).loss.backward()

    torch.set_num_threads(1)
    _, added = _added_seconds(*build(n_embd=12, vocab_size=16, bos_token_id=0, eos_token_id=0), 20)
    _, step = build()
    times = []
    for _ in range(2):
        start = time.thread_time()
        step()
        times.append(time.thread_time() - start)
    return min(times), added


def report():
    layers = harness.in_child(measure_layers)
    step, added = harness.in_child(measure_gpt2)

    def cells(name):
        if name not in layers:
            raise harness.Unavailable("this torch has no CUDA")
        return [
            f"{layers[name] / (LAYERS + 1) * 1e6:.1f}",
            f"{added[name] * 1e3:.2f}",
            f"{added[name] / step:.2%}",
        ]

    harness.print_table(
        f"Module ranges; a distilgpt2 step takes {step:.2f} s",
        ["case", "us a module", "ms a distilgpt2 step", "of that step"],
        [(name, lambda name=name: cells(name)) for name in {**layers, "emit_nvtx": None}],
    )
