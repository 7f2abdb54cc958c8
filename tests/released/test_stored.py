"""What each release stored still opens, whole. `write.py` made the folders beside this file."""

import json
import pickle
import sys
from pathlib import Path

import pytest

import rangesvc
from rangesvc.cli import main
from rangesvc.testing import record
from tests.trace.summaries import launch, span, write

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/recording.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request):
    return request.param


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def unpickled(stored, name):
    return pickle.loads((stored / f"{name}.pickle").read_bytes())


def as_released(now, then):
    """`now`, less the keys that were added after the release."""
    if isinstance(then, dict):
        return {key: as_released(now[key], value) for key, value in then.items()}
    if isinstance(then, list) and len(now) == len(then):
        return [as_released(*pair) for pair in zip(now, then, strict=True)]
    return now


@pytest.mark.parametrize("name", ["recording.json", "summary.json"])
def test_a_recording_and_its_summary_give_the_figures_that_they_gave(stored, name, capsys, monkeypatch):
    monkeypatch.chdir(stored)
    then = json.loads((stored / "summary.json").read_text())
    assert as_released(printed(capsys, "summary", name), then) == then


def test_a_saved_summary_serves_as_the_baseline_of_a_gate(stored, capsys):
    result = printed(capsys, "diff", stored / "summary.json", stored / "recording.json", "--fail-over", "5%")
    assert ["step", "forward", "attention"] in [row["path"] for row in result["ranges"]]


def test_a_graphs_file_labels_a_replay(stored, tmp_path, capsys):
    call, gemm = launch(10, "gemm", 20, 5)
    call["name"] = "cudaGraphLaunch"
    softmax = {**gemm, "name": "softmax", "ts": gemm["ts"] + 5, "dur": 3}
    trace = write(tmp_path / "trace.json", span("rangesvc.replay:g1", 5, 10), [call, gemm, softmax])
    rows = printed(capsys, "summary", trace, "--graphs", stored / "graphs.json")["ranges"]
    gpu_ns = {"/".join(row["path"]): row["gpu_ns"] for row in rows}
    assert gpu_ns == {"model": 8000, "model/in gemm": 5000, "model/in softmax": 3000}


def test_a_causal_profile_gives_the_curves_that_it_gave(stored, capsys):
    then = json.loads((stored / "curves.json").read_text())
    assert as_released(printed(capsys, "causal", "show", stored / "profile.coz"), then) == then


def test_a_pickled_annotation_keeps_every_field(stored):
    with record() as recording, unpickled(stored, "scope"):
        pass
    [event] = recording.ranges
    fields = (event.name, event.color, event.domain, event.category, event.payload, event.args)
    assert fields == ("stored", 0xFF0000, "io", "reading", 7, {"size": 3})


def test_a_pickled_callable_object_runs_in_its_range(stored):
    with record() as recording:
        assert unpickled(stored, "callable")(2) == 3
    assert [event.name for event in recording.ranges] == ["adding"]


def test_a_pickled_backward_scope_gives_both_ranges(stored):
    torch = pytest.importorskip("torch")
    with record() as recording:
        with unpickled(stored, "backward_scope"):
            loss = torch.ones(2, requires_grad=True).exp().sum()
        loss.backward()
    assert [event.name for event in recording.ranges] == ["stored", "stored (backward)"]


def test_a_pickled_summary_and_error_keep_their_types(stored):
    summary, then = unpickled(stored, "summary"), json.loads((stored / "summary.json").read_text())
    assert isinstance(summary, rangesvc.trace.Summary)
    assert as_released(summary.to_dict(), then) == then
    assert isinstance(unpickled(stored, "error"), rangesvc.trace.TraceError)


def test_a_pickled_trace_gives_the_figures_that_it_gave(stored):
    then = json.loads((stored / "summary.json").read_text())
    assert as_released(unpickled(stored, "trace").summary().to_dict(), then) == then


def test_functions_that_cloudpickle_stored_still_run(stored, run_python):
    path = stored / f"functions.{sys.implementation.cache_tag}.pickle"
    if not path.exists():
        pytest.skip("cloudpickle stores bytecode, and the release wrote none for this Python")
    result = run_python(f"""
        import pickle, rangesvc
        stored = pickle.load(open({str(path)!r}, "rb"))
        with rangesvc.testing.record() as recording:
            print(list(stored["doubled"]([4])), stored["squared"](3), stored["uses_the_api"]())
        print(*sorted({{event.name for event in recording.ranges}}), sep=", ")
        rangesvc.configure(backend=stored["Backend"])
        rangesvc.mark("heard")
    """)
    assert result.stdout.splitlines() == [
        "[8] 9 ([1, 2], 'backends')",
        "doubling, fetch, step, with backward",
        "heard",
    ]
