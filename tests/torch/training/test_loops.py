"""`annotate_training` finds the steps of loops written by hand, and changes none of their results."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rangesvc.trace import explain, summarise

pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::rangesvc.trace.TraceWarning")


def steps(count, inside="", **others):
    """`others` changes the count of a step's part, or adds a part. None takes one out."""
    parts = dict.fromkeys(["fetch", "Net", "backward", "optimizer.step"], count)
    parts.update({name.replace("_", "."): number for name, number in others.items()})
    return {f"{inside}step": count} | {f"{inside}step/{name}": n for name, n in parts.items() if n}


def evaluations(count, **parts):
    return {"evaluation": count} | {f"evaluation/{name}": number for name, number in parts.items()}


AFTER_EACH_EPOCH = steps(6) | {"checkpoint": 2}
EXPECTED = {
    "two_epochs": steps(6),
    "stream": steps(6),
    "no_loader": steps(3, fetch=None),
    "workers": steps(3) | {"DataLoader.start": 1},
    "accumulation": steps(3, fetch=6, Net=6, MSELoss=6, backward=6),
    "accumulation_across_epochs": steps(3, "epoch/", fetch=4, Net=5, backward=5)
    | {"epoch": 2, "epoch/fetch": 2, "epoch/Net": 1, "epoch/backward": 1},
    "peek_and_break": steps(4, "epoch/") | {"fetch": 1, "epoch": 2, "epoch/fetch": 2},
    "two_optimizers": steps(3, fetch=None, optimizer_step=6),
    "gan": steps(3, Net=6, backward=6, optimizer_step=6) | {"step/Net#2": 6},
    "unused_optimizer": steps(3),
    "closure": steps(2, fetch=None, Net=4, backward=4),
    "optimizer_in_backward": steps(3, fetch=None, optimizer_step=None) | {"step/backward/optimizer.step": 6},
    "recomputation": steps(3) | {"step/backward/Net": 3},
    "teacher_and_student": steps(3, fetch=None) | {"step/Net#2": 3},
    "evaluation_without_gradients": AFTER_EACH_EPOCH | evaluations(2, fetch=4, Net=4),
    "evaluation_in_eval_mode": AFTER_EACH_EPOCH | evaluations(2, fetch=4, Net=4),
    "evaluation_with_no_loader": AFTER_EACH_EPOCH | evaluations(2, Net=4),
    "evaluation_known_late": AFTER_EACH_EPOCH | evaluations(2, fetch=2, Net=4) | {"fetch": 2},
    "evaluation_first": steps(3, fetch=None) | evaluations(1, Net=1),
    "evaluation_in_mid_step": steps(3, Net=6, backward=6) | evaluations(3, fetch=3, Net=3),
    "fetch_without_gradients": steps(3, fetch=2) | {"fetch": 1},
    "inference": {"fetch": 3, "Net": 3},
    "own_steps": steps(3),
    "own_step_after_the_fetch": steps(3, fetch=None) | {"fetch": 3},
    "own_range_named_step": steps(3, fetch=None),
    "own_ranges_inside": steps(3, "train/", optimizer_step=None, update=3)
    | {"train": 1, "train/step/update/optimizer.step": 3},
    "own_range_round_the_fetch": steps(3, fetch=None, data=2)
    | {"step/data/fetch": 2, "data": 1, "data/fetch": 1},
    "own_ranges_round_each_part": steps(3, fetch=None, Net=None, optimizer_step=None, forward=2, update=3)
    | {"step/forward/Net": 2, "step/update/optimizer.step": 3, "forward": 1, "forward/Net": 1},
    "errors": steps(6, fetch=3, optimizer_step=3),
    "parts_called_directly": steps(5, fetch=None, Pair=3) | {"step/Net#2": 2},
    "warnings_that_name_a_caller": steps(3, Net=None, Sequential=3, Softmax=3)
    | {"step/Sequential/Softmax": 3},
    "on_a_thread": steps(3, fetch=2, Net=2) | {"fetch": 1, "Net": 1},
    "turned_on_late": steps(3),
    "compiled": steps(3),
    "window": steps(2),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has each loop's recording, and in `results` what it gave without and with the ranges."""
    folder = tmp_path_factory.mktemp("loops")
    with (folder / "results").open("w") as results:
        subprocess.run(
            [sys.executable, Path(__file__).with_name("loops.py")],
            env={**os.environ, "OMP_NUM_THREADS": "1"},  # it forks
            cwd=folder,
            stdout=results,
            check=True,
        )
    return folder


def counts(path):
    return {"/".join(row.path): row.count for row in summarise(path).ranges}


def numbers(path):
    return [step.number for step in summarise(path).steps if not step.unfinished]


@pytest.mark.parametrize("name", EXPECTED)
def test_the_loop_gets_its_ranges(folder, name):
    assert counts(folder / f"{name}.json") == EXPECTED[name]


@pytest.mark.parametrize("name", EXPECTED)
def test_results_pickles_warnings_and_compiled_graphs_stay_the_same(folder, name):
    lines = map(json.loads, (folder / "results").read_text().splitlines())
    without, with_ranges = (result for loop, _, result in lines if loop == name)
    assert with_ranges == without
    assert name != "compiled" or len(without["graphs"]) == 2


@pytest.mark.parametrize("name", ["stream", "evaluation_known_late", "peek_and_break", "own_steps"])
def test_a_step_that_is_taken_back_leaves_no_gap_in_the_numbers(folder, name):
    found = numbers(folder / f"{name}.json")
    assert found == list(range(len(found))) != []


@pytest.mark.parametrize(
    "name",
    [
        "closure_until_an_error",
        "own_steps_until_an_error",
        "own_steps_with_errors",
        "own_steps_in_a_handler_until_a_break",
    ],
)
def test_only_a_last_step_that_an_exception_ends_is_left_out(folder, name):
    assert numbers(folder / f"{name}.json") == [0, 1, 2]
    assert not any("cut short" in path for path in counts(folder / f"{name}.json"))


def test_a_step_that_an_evaluation_splits_has_both_its_parts(folder):
    summary = summarise(folder / "evaluation_in_mid_step.json")
    rows = {"/".join(row.path): row for row in summary.ranges}
    assert rows["step/backward"].by_step.count == [2, 2, 2]
    assert not any(rows["evaluation"].by_step.count)
    assert sum(step.cpu_ns for step in summary.steps) == rows["step"].cpu_ns
    assert sum(summary.budget.period_ns) - sum(summary.budget.between_ns) == rows["step"].cpu_ns


def test_the_steps_drive_the_window(folder):
    assert numbers(folder / "window.json") == [1, 2]


def test_a_range_that_outlasts_its_step_does_not_keep_the_step_open(folder):
    path = folder / "own_range_after_the_first_fetch.json"
    assert numbers(path) == [0, 1, 2]
    assert counts(path)["train/step"] == 2


def test_explain_keeps_pauses_apart_from_steps(folder):
    assert (
        "with its share of evaluation and checkpoints"
        in explain(folder / "evaluation_in_eval_mode.json").headline
    )
