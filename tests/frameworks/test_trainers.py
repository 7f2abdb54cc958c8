"""`run --torch --modules` on Hugging Face's Trainer and on Lightning, unmodified, on two gloo ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from rangesvc.cli import main
from rangesvc.trace import explain, summarise

trainers = pytest.importorskip("tests.frameworks.trainers")
pytestmark = pytest.mark.filterwarnings("ignore::rangesvc.trace.TraceWarning")

RANKS = 2
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={RANKS}"]


def train(framework, folder, is_recorded=True, **variables):
    run = [sys.executable, "-m", "rangesvc", "run", "--torch", "--modules", "-o", "{rank}.json", "--"]
    child = subprocess.run(
        [
            *(run if is_recorded else []),
            *TORCHRUN,
            Path(__file__).with_name("trainers.py"),
            framework,
            folder,
        ],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", **variables},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    assert "RuntimeWarning: rangesvc" not in child.stderr
    return folder


def result(folder, rank=0):
    return json.loads((folder / f"result.{rank}").read_text())


def recordings(folder):
    return sorted(folder.glob("*.json"))


@pytest.fixture(scope="module", params=["hugging_face", "lightning"])
def runs(request, tmp_path_factory):
    framework, make = request.param, tmp_path_factory.mktemp
    return SimpleNamespace(
        model={"hugging_face": "BertForSequenceClassification", "lightning": "Classifier"}[framework],
        plain=train(framework, make("plain"), is_recorded=False),
        healthy=train(framework, make("healthy")),
        slow=train(framework, make("slow"), SLOW_RANK="1"),
    )


def test_the_weights_are_the_same(runs):
    assert result(runs.healthy)["weights"] == result(runs.plain)["weights"]


def test_each_optimizer_step_is_a_step_and_holds_its_parts(runs):
    assert [path.name for path in recordings(runs.healthy)] == ["0.json", "1.json"]
    counts = {"/".join(row.path): row.count for row in summarise(runs.healthy / "0.json").ranges}
    once = ["step", "step/backward/DDP.wait", "step/optimizer.step"]
    for_each_batch = ["step/fetch", f"step/{runs.model}", "step/backward"]
    assert {counts[path] for path in once} == {trainers.STEPS}
    assert {counts[path] for path in for_each_batch} == {trainers.STEPS * trainers.ACCUMULATION}
    assert counts["checkpoint"] == 2
    assert counts[f"evaluation/{runs.model}"] >= 6


@pytest.mark.parametrize("rank", range(RANKS))
def test_the_periods_add_up_to_the_loops_own_time(runs, rank):
    seconds = explain(runs.slow / f"{rank}.json").period_ns / 1e9
    assert seconds == pytest.approx(result(runs.slow, rank)["loop_seconds"], rel=0.03)


def test_explain_names_the_rank_with_the_slow_dataset(runs):
    headline = explain(recordings(runs.slow)).headline
    assert headline.startswith('The others wait for rank 1, which is in "step/fetch".')


def test_diff_fails_the_slow_run(runs, tmp_path):
    for name in ("healthy", "slow"):
        (tmp_path / name).mkdir()
        for path in recordings(getattr(runs, name)):
            (tmp_path / name / path.name).symlink_to(path)
    assert main(["diff", str(tmp_path / "healthy"), str(tmp_path / "slow"), "--fail-over", "5%"]) == 1


def test_by_class_says_which_kind_of_layer_costs_most(runs):
    rows = summarise(runs.healthy / "0.json", by="class").ranges
    kinds = ("Linear", "LayerNorm", "Embedding", "Tanh")
    costs = {row.path[0]: row.cpu_ns for row in rows if row.path[0] in kinds}
    assert costs.keys() == set(kinds)
    assert max(costs, key=costs.get) == "Linear"
