"""The torch backend, against the real torch.profiler."""

import json
import subprocess
import sys
import threading

import pytest

import rangesvc
from rangesvc import _core, annotate
from rangesvc.graphs._marker import Replay, marker_for

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True, params=["auto", "torch"])
def backend(request):
    rangesvc.configure(backend=request.param)
    yield request.param
    rangesvc.configure(backend=None)


@pytest.fixture
def exported(tmp_path):
    def annotations(profile):
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        return [event for event in events if event.get("cat") == "user_annotation"]

    return annotations


def names(events):
    return [event["name"] for event in events]


def test_every_kind_of_range_is_a_user_annotation_round_its_operators(exported):
    with torch.profiler.profile() as profile:
        with annotate("block", args={"n": 1}):
            torch.ones(2)
        rangesvc.push_range("pushed")
        rangesvc.start("keyed")
        rangesvc.pop_range()
        rangesvc.mark("mark")
        rangesvc.stop("keyed")
    events = exported(profile)
    assert names(events) == ["block", "pushed", "keyed", "mark"]
    assert not any("finished" in event["args"] for event in events)
    assert [event.cpu_parent.name for event in profile.events() if event.name == "aten::ones"] == ["block"]


def test_it_is_heard_only_while_a_profiler_records(backend):
    def state():
        return _core.is_heard(), rangesvc.status()["collecting"], rangesvc.status()["backends"]

    idle = (False, False, [] if backend == "auto" else ["torch"])
    assert state() == idle
    with torch.profiler.profile():
        assert state() == (True, True, ["torch"])
    assert state() == idle
    with torch.autograd.profiler.emit_itt():
        assert state() == idle


@pytest.mark.parametrize("record_shapes", [False, True])
def test_no_text_makes_the_trace_invalid_or_loses_the_range(exported, record_shapes):
    texts = {'a"b': "a'b", "a\\": "a/", "a\n\x01b": "a  b", "a\0": "a/x00", "\ud800": "/ud800", "é": "/xe9"}
    with torch.profiler.profile(record_shapes=record_shapes) as profile:
        for text in texts:
            rangesvc.mark(text, args={text: text, "list": [text], "big": 2**64 - 1, "nan": float("nan")})
    assert names(exported(profile)) == list(texts.values())


@pytest.mark.skipif(torch.__version__ < "2.13", reason="args need torch 2.13")
def test_args_are_kept_when_shapes_are_recorded(exported):
    args = {"part": "encoder", "layer": 3, "rate": 0.5}
    with torch.profiler.profile(record_shapes=True) as profile, annotate("block", args=args):
        pass
    [event] = exported(profile)
    assert args.items() <= event["args"].items()
    assert "finished" not in event["args"]


def test_ranges_can_straddle_recordings(exported):
    rangesvc.start("before")
    with torch.profiler.profile() as first:
        rangesvc.stop("before")
        rangesvc.start("across")
    [event] = exported(first)
    assert (event["name"], event["args"]["finished"]) == ("across", False)
    del first
    with torch.profiler.profile() as second:
        rangesvc.stop("across")
        rangesvc.mark("inside")
    assert names(exported(second)) == ["inside"]


def test_each_cycle_of_a_schedule_has_its_own_ranges(exported):
    cycles = []
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=3)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=lambda p: cycles.append(exported(p))) as p:
        for number in rangesvc.steps(range(12)):
            with annotate(f"work {number}"):
                torch.ones(1)
            p.step()
    work = [[name for name in names(events) if name.startswith("work")] for events in cycles]
    assert work == [[f"work {first}", f"work {first + 1}"] for first in (2, 6, 10)]
    assert not _core.open_scopes()


def test_other_threads_leave_the_recording_sound(exported):
    def work():
        with annotate("elsewhere", args={"n": 1}):
            rangesvc.stop("handed over")

    with torch.profiler.profile(record_shapes=True) as profile:
        rangesvc.start("handed over")
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        rangesvc.mark("after")
    assert names(exported(profile)) == ["handed over", "after"]


def test_a_replays_marker_appears_once(exported):
    with torch.profiler.profile() as profile, Replay(marker_for("g1")):
        pass
    assert names(exported(profile)) == ["rangesvc.replay:g1"]


def test_the_summary_counts_our_steps(exported, tmp_path):
    with torch.profiler.profile() as profile:
        for _ in rangesvc.steps(range(3)):
            with annotate("forward"):
                torch.ones(1)
    exported(profile)
    command = [sys.executable, "-m", "rangesvc", "summary", tmp_path / "trace.json", "--json"]
    summary = json.loads(subprocess.check_output(command))
    counts = {tuple(row["path"]): row["count"] for row in summary["ranges"]}
    assert counts == {("step",): 3, ("step", "fetch"): 3, ("step", "forward"): 3}
    assert len(summary["steps"]) == 3


def test_choosing_the_backend_imports_no_torch(run_python, backend):
    code = "import rangesvc, sys; rangesvc.mark('a'); print('torch' in sys.modules)"
    assert run_python(code, env={"RANGE_BACKEND": backend}).stdout == "False\n"


@pytest.mark.parametrize("all_threads", [False, True])
def test_a_range_on_a_thread_that_is_not_followed_is_counted(all_threads, recwarn):
    from threading import Thread

    before = rangesvc.status()["lost"].get("thread_not_profiled", 0)
    config = torch.profiler._ExperimentalConfig(profile_all_threads=all_threads)
    with torch.profiler.profile(experimental_config=config):
        worker = Thread(target=rangesvc.mark, args=("worker",))
        worker.start()
        worker.join()
    assert rangesvc.status()["lost"].get("thread_not_profiled", 0) - before == (0 if all_threads else 1)
