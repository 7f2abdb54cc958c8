"""Steps, and the window of steps."""

import json
import weakref

import pytest

import rangesvc
from rangesvc._runtime import service as _service


@pytest.fixture(autouse=True)
def from_step_zero(monkeypatch):
    for counter in "_next_step", "_position":
        monkeypatch.setattr(_service.window, counter, 0)


def unsized(count):
    yield from range(count)


@pytest.mark.parametrize("source", [range, unsized])
def test_each_item_has_a_step_with_a_fetch_and_the_end_has_none(recording, source):
    for _epoch in range(2):
        assert list(rangesvc.steps(source(2))) == [0, 1]
    assert [event.path for event in recording.ranges] == [("step", "fetch"), ("step",)] * 4
    assert [event.args["step"] for event in recording.ranges[1::2]] == [0, 1, 2, 3]


def test_a_recording_has_no_step_for_the_end_of_the_data(tmp_path):
    rangesvc.configure(output=tmp_path / "out.json")
    list(rangesvc.steps(unsized(3)))
    rangesvc.configure(output=None)
    names = [event.get("name") for event in json.loads((tmp_path / "out.json").read_text())]
    assert (names.count("step"), names.count("fetch")) == (3, 3)


def test_a_break_or_a_failing_loader_ends_the_step(vendor):
    for _ in rangesvc.steps(range(9)):
        break
    with pytest.raises(ZeroDivisionError):
        list(rangesvc.steps(1 / n for n in [0]))
    begun = ["push step", "push fetch", "pop fetch"]
    assert vendor.calls == [*begun, "pop step", *begun, "mark cut short", "pop step"]


def test_a_batch_is_freed_as_soon_as_the_loop_drops_it():
    loop = rangesvc.steps(set() for _ in range(2))
    batch = weakref.ref(next(loop))
    assert batch() is None
    loop.close()


@pytest.mark.parametrize("window", ["1:3", " 1 : 3 ", (1, 3), range(1, 3)])
def test_the_window_pauses_and_resumes_the_profiler_between_steps(vendor, window):
    rangesvc.configure(steps=window)
    for _ in range(5):
        with rangesvc.step() as number:
            rangesvc.mark(str(number))
    inside = [call for number in (1, 2) for call in ("push step", f"mark {number}", "pop step")]
    assert vendor.calls == ["pause", "resume", *inside, "pause"]
    assert not rangesvc.status()["collecting"]


def test_ranges_that_cross_the_windows_edges_stay_balanced_and_are_no_misuse(vendor):
    rangesvc.configure(steps="1:2", exclude="step,fetch")
    for number in rangesvc.steps(range(4)):
        if number:
            rangesvc.stop(str(number - 1))
        rangesvc.start(str(number))
    rangesvc.stop("3")
    assert vendor.calls == ["pause", "resume", "start 1", "pause", "end 1"]


def test_removing_the_window_resumes_the_profiler(vendor):
    rangesvc.configure(steps="5:")
    rangesvc.configure(steps=None)
    rangesvc.mark("a")
    assert vendor.calls == ["pause", "resume", "mark a"]
