"""Fine-tunes DistilGPT2 for a few steps, with a range for every module in forward and backward.

    pip install transformers
    rangesvc run -- torchrun --nproc-per-node 2 examples/finetune.py
    nsys profile torchrun --nproc-per-node 2 examples/finetune.py --mode compiled
    torchrun --nproc-per-node 2 examples/finetune.py --profile traces && rangesvc summary traces/eager.*.json

The ranks train on the CPU and talk through gloo. Without torchrun it is one process.
"""

import argparse
import copy
import json
import os
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

import rangesvc
from rangesvc.torch import annotate_modules

MODEL = "distilbert/distilgpt2"
TEXT = """The lighthouse keeper wrote down the weather every hour, even on nights when nothing changed.
Wind from the west, she noted, and a low swell breaking on the outer rocks. At dawn she climbed the
stairs, wiped the salt from the glass and wound the clockwork that turned the lamp. The supply boat came
on Thursdays with flour, oil and letters. When fog kept it in the harbour she baked with what was left,
mended the nets and read the old logbooks, where other keepers had watched the same grey water."""
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mode", nargs="+", choices=["eager", "compiled"], default=["eager"])
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=16, help="tokens for each rank in a step")
    parser.add_argument("--profile", type=Path, metavar="FOLDER", help="write torch.profiler traces here")
    parser.add_argument("--check", action="store_true", help="also train unannotated, and compare the losses")
    return parser.parse_args()


def make_batches(steps, length):
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids[0]
    starts = [(step * RANKS + RANK) * length for step in range(steps)]
    return [tokens[torch.arange(start, start + length) % len(tokens)].unsqueeze(0) for start in starts]


def prepare(pretrained, mode, annotated):
    model = copy.deepcopy(pretrained).train()
    if annotated and mode == "eager":
        annotate_modules(model)
    if dist.is_initialized():
        # One bucket keeps the model in one graph: torch.compile splits it at each bucket's edge.
        model = DistributedDataParallel(model, bucket_cap_mb=1024, gradient_as_bucket_view=True)
    if mode == "compiled":
        model = torch.compile(model, backend="rangesvc" if annotated else "aot_eager")
    return model


def train(model, batches, annotated):
    annotate = rangesvc.annotate if annotated else nullcontext
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    torch.manual_seed(RANK)
    for batch in rangesvc.steps(batches) if annotated else batches:
        with annotate("forward"):
            loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        with annotate("backward"):
            loss.backward()
        with annotate("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
        yield loss.item()


@contextmanager
def profiled(path):
    with torch.profiler.profile() as profiler:
        yield
    path.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(path))


def run(pretrained, batches, mode, options):
    with rangesvc.annotate(mode):
        training = train(prepare(pretrained, mode, annotated=True), batches, annotated=True)
        losses = [next(training)]  # the first step compiles, so the profiler starts after it
        with profiled(options.profile / f"{mode}.{RANK}.json") if options.profile else nullcontext():
            losses += training
    result = {"mode": mode, "rank": RANK, "losses": losses}
    if options.check:
        result["unannotated"] = list(train(prepare(pretrained, mode, False), batches, annotated=False))
    print(json.dumps(result) + "\n", end="", flush=True)  # one write, so that ranks' lines stay whole
    if result.get("unannotated", losses) != losses:
        raise SystemExit("the losses differ")


def main():
    options = parse_arguments()
    if RANKS > 1:
        dist.init_process_group("gloo")
    pretrained = AutoModelForCausalLM.from_pretrained(MODEL)
    batches = make_batches(options.steps, options.tokens)
    for mode in options.mode:
        run(pretrained, batches, mode, options)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
