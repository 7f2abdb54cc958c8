"""Ranges that begin while the core is running Python for another."""

import gc
import signal
import threading

import pytest

import rangesvc
from rangesvc import annotate
from tests.runtime.vendor import Vendor


class Garbage:
    def __del__(self):
        with annotate("cleanup", color="red"):
            rangesvc.mark("freed")


def test_a_finalizer_is_heard_while_args_are_prepared(recording):
    class Littering:
        def __str__(self):
            Garbage()
            return "text"

    with annotate("a", args={"value": Littering()}):
        pass
    assert [event.name for event in recording.ranges + recording.marks] == ["cleanup", "a", "freed"]


@pytest.mark.parametrize("method", ["prepare", "push", "pop"])
def test_a_users_backend_hears_a_finalizer_once_it_has_let_go_of_its_lock(method):
    lock, garbage = threading.Lock(), [Garbage()]

    def locked(self, activity):
        assert lock.acquire(blocking=False)
        garbage.clear()
        gc.collect()
        lock.release()
        return getattr(Vendor, method)(self, activity)

    backend = type("Locked", (Vendor,), {method: locked})()
    rangesvc.configure(backend=backend)
    with annotate("a"):
        pass
    assert sorted(backend.calls) == ["mark freed", "pop a", "pop cleanup", "push a", "push cleanup"]
    backend.assert_balanced()


def test_a_backend_that_makes_a_finalizer_run_in_every_call_comes_to_an_end():
    class Littering(Vendor):
        def mark(self, activity):
            Garbage()

    backend = Littering()
    rangesvc.configure(backend=backend)
    with pytest.warns(RuntimeWarning, match="began another"):
        rangesvc.mark("a")
    assert rangesvc.status()["lost"]["recursion"] > 0
    backend.assert_balanced()


def test_a_signal_handler_is_heard_during_a_backends_call():
    class Signalled(Vendor):
        def push(self, activity):
            super().push(activity)
            signal.raise_signal(signal.SIGUSR1)

    backend = Signalled()
    rangesvc.configure(backend=backend)
    before = signal.signal(signal.SIGUSR1, lambda *_: rangesvc.mark("signal"))
    try:
        with annotate("a"):
            pass
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert backend.calls == ["push a", "mark signal", "pop a"]


def test_ranges_that_begin_during_activation_are_passed_on(run_python):
    program = """
        import json, sys, rangesvc
        def during_import(event, arguments):
            if event == "open" and "trace" in str(arguments[0]) and not done:
                done.append(True)
                with rangesvc.annotate("early"):
                    rangesvc.mark("inside")
        done = []
        sys.addaudithook(during_import)
        rangesvc.mark("first")
        rangesvc.configure(backend="noop")
        names = {event.get("name") for event in json.load(open("out.json"))}
        print(sorted(names & {"early", "inside", "first"}))
    """
    result = run_python(program, env={"RANGE_BACKEND": "trace", "RANGE_OUTPUT": "out.json"})
    assert result.stdout == "['early', 'first', 'inside']\n"


def test_new_names_and_payloads_are_recorded_exactly_and_filtered(tmp_path):
    import json

    names = ["plain", 'a "quoted" \\ name', "é", "two\nlines", "hidden"]
    payloads = [0, -(2**63), 2**70, 0.25, 1e300]
    rangesvc.configure(backend="trace", output=tmp_path / "out.json", exclude="hid*")
    for name in names:
        for payload in payloads:
            rangesvc.mark(name, payload=payload, args={"n": payload} if payload != 2**70 else None)
    rangesvc.configure(backend="noop")
    events = [
        event for event in json.loads((tmp_path / "out.json").read_text()) if event.get("name") in names
    ]
    expected = [(name, payload) for name in names[:-1] for payload in payloads]
    assert [(event["name"], event["args"]["payload"]) for event in events] == expected
    assert all(event["args"].get("n", 2**70) == event["args"]["payload"] for event in events)
