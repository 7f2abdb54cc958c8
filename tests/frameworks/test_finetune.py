"""examples/finetune.py on two ranks, eagerly and compiled, under Nsight Systems and torch.profiler."""

import json
import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.witnesses import nsight

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "finetune.py"
BLOCKS = [f"transformer.h.{index}" for index in range(6)]
MODES = ["eager", "compiled"]
RANKS = STEPS = 2
TIMEOUT_S = 900

pytestmark = [
    pytest.mark.skipif(not find_spec("transformers"), reason="transformers is not installed"),
    pytest.mark.timeout(TIMEOUT_S + 300),
]


@pytest.fixture(scope="module")
def model_cache():
    """Downloads the model here: the run gets few variables, since a report stores them."""
    import huggingface_hub

    files = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
    huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=files, ignore_patterns="*/*")
    return huggingface_hub.constants.HF_HUB_CACHE


@pytest.fixture(scope="module")
def run(nsys, model_cache, tmp_path_factory):
    """The folder of the one launch that these tests share, and each rank's result in each mode."""
    folder = tmp_path_factory.mktemp("finetune")
    env = {"HF_HUB_CACHE": model_cache, "HF_HUB_OFFLINE": 1, "GLOO_SOCKET_IFNAME": "lo"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = ["--mode", *MODES, f"--steps={STEPS}", "--tokens=8", "--check", "--profile=."]
    command = [*nsight.command(nsys, env=env), *torchrun, *loopback, EXAMPLE, *options]
    result = subprocess.run(
        list(map(os.fspath, command)), cwd=folder, capture_output=True, text=True, timeout=TIMEOUT_S
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return folder, [json.loads(line) for line in result.stdout.splitlines() if line.startswith('{"mode"')]


@pytest.mark.parametrize("mode", MODES)
def test_the_loss_is_the_same_with_and_without_annotations(run, mode):
    results = [result for result in run[1] if result["mode"] == mode]
    assert len(results) == RANKS
    for result in results:
        assert len(result["losses"]) == STEPS
        assert result["losses"] == result["unannotated"]


@pytest.mark.parametrize("mode", MODES)
def test_nsight_systems_has_every_block_in_forward_and_backward(run, mode):
    paths = [path.split("/") for path in nsight.paths(run[0]) if path.startswith(f"{mode}/step/")]
    counts = Counter((path[2], path[-1]) for path in paths)
    assert not [name for phase, name in counts if phase == "forward" and name.endswith("(backward)")]
    for block in BLOCKS:
        assert counts["forward", block] == RANKS * STEPS
        assert counts["backward", f"{block} (backward)"] >= RANKS * STEPS


@pytest.mark.parametrize("mode", MODES)
def test_the_summary_of_a_torch_profiler_trace_has_every_block_in_forward_and_backward(run, mode):
    command = [sys.executable, "-m", "rangesvc", "summary", "--json", run[0] / f"{mode}.0.json"]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["ranges"]
    timed = {row["path"][-1] for row in rows if row["cpu_ns"] > 0}
    assert {*BLOCKS, *(f"{block} (backward)" for block in BLOCKS)} <= timed
    if mode == "eager":  # a compiled graph is one operator to autograd, so its blocks have nothing to join
        assert set(BLOCKS) <= {row["path"][-1] for row in rows if row["backward_cpu_ns"] > 0}
