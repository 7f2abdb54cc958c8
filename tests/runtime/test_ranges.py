"""Ranges on one thread: nesting, sharing, misuse, odd names and leaks."""

import copy
import gc
import os
import pickle
import sys

import cloudpickle
import pytest

import rangesvc
from rangesvc import annotate


def test_a_range_carries_its_details_and_its_path(recording):
    with annotate("outer"), annotate("inner", "green", "model", "math", 7, args={"layer": 3}):
        rangesvc.counter("loss", 0.5)
    inner, outer = recording.ranges
    assert (inner.path, inner.color, inner.domain) == (("outer", "inner"), 0x008000, "model")
    assert (inner.category, inner.payload, inner.args) == ("math", 7, {"layer": 3})
    assert outer.start_ns <= inner.start_ns <= inner.end_ns <= outer.end_ns
    assert recording.counters == [("loss", 0.5)]


def test_an_exception_ends_the_range_and_passes_through(vendor):
    with pytest.raises(KeyError), annotate("a"):
        raise KeyError
    assert vendor.calls == ["push a", "pop a"]


def test_one_object_nests_in_itself_and_serves_functions_too(recording):
    shared = annotate("a")
    with shared, shared:
        shared(lambda: None)()
    assert [event.path for event in recording.ranges] == [("a",) * 3, ("a",) * 2, ("a",)]


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_an_object_that_is_open_can_be_pickled_and_copied(recording, dumps):
    with annotate("a", "red", "io", 2, 1.5, args={"n": [1]}) as scope:
        for clone in pickle.loads(dumps(scope)), copy.deepcopy(scope):
            with clone:
                pass
    details = [(e.name, e.color, e.domain, e.category, e.payload, e.args) for e in recording.ranges]
    assert details == [("a", 0xFF0000, "io", 2, 1.5, {"n": [1]})] * 3


def test_an_exit_out_of_order_splits_the_ranges_above(vendor, recording):
    with annotate("low"):
        rangesvc.push_range("high")
    rangesvc.pop_range()
    assert vendor.calls == ["push low", "push high", "pop high", "pop low", "push high", "pop high"]
    parts = [(event.path, event.continued) for event in recording.ranges]
    assert parts == [(("low", "high"), False), (("low",), False), (("high",), True)]


def test_misuse_leaves_red_marks_and_never_reaches_the_vendor(vendor, recording):
    rangesvc.start("a")
    rangesvc.start("a")
    rangesvc.stop("a")
    rangesvc.stop("a")
    handle = rangesvc.start_range("b")
    for ended in handle, handle, None:
        rangesvc.end_range(ended)
    with annotate("c"):
        rangesvc.pop_range()
    assert vendor.calls == [
        *["start a", "mark double start: a", "end a", "start a", "end a", "mark double end: a"],
        *["start b", "end b", "mark double end: b", "mark double end"],
        *["push c", "mark double end", "pop c"],
    ]
    assert {mark.color for mark in recording.marks} == {0xFF0000}


def test_keys_match_by_value_even_if_they_cannot_be_hashed(vendor):
    for call in rangesvc.start, rangesvc.stop:
        for key in [*range(500), [1], {"a": 2}]:
            call("a", key=key)
    assert vendor.calls == ["start a"] * 502 + ["end a"] * 502


class Unprintable:
    def __str__(self):
        raise RuntimeError


ODD_NAMES = {
    "empty": ("", ""),
    "nul": ("a\0b", "a\\x00b"),
    "surrogate": ("a\ud800", "a\\ud800"),
    "format": ("%s%n{}", "%s%n{}"),
    "megabyte": ("x" * 2**20, "x" * 1021 + "…"),
    "cut between bytes": ("é" * 600, "é" * 510 + "…"),
    "bytes": (b"a\xff", "a\\xff"),
    "number": (3, "3"),
    "unprintable": (Unprintable(), "<Unprintable>"),
}


@pytest.mark.parametrize(("name", "shown"), ODD_NAMES.values(), ids=ODD_NAMES)
def test_any_name_is_legal(vendor, name, shown):
    with annotate(name, domain=name):
        rangesvc.mark(name)
    rangesvc.start(name)
    rangesvc.stop(name)
    assert vendor.calls == [f"{call} {shown}" for call in ("push", "mark", "pop", "start", "end")]


def test_payloads_that_are_equal_but_of_other_types_stay_apart(recording):
    for payload in 1, 1.0, True:
        rangesvc.mark("a", payload=payload)
    assert [type(mark.payload) for mark in recording.marks] == [int, float, bool]


class Forgetful(rangesvc.ActivityAnnotator):
    handle = object()

    def start(self, activity):
        return self.handle

    def end(self, activity, handle):
        pass

    def mark(self, activity):
        pass


@pytest.mark.skipif("RANGESVC_TEST_SANITIZER" in os.environ, reason="sanitizers replace the allocator")
@pytest.mark.parametrize("backend", ["noop", Forgetful])
def test_a_million_ranges_leak_nothing(backend):
    rangesvc.configure(backend=backend)
    name, key = f"name {os.getpid()}", object()
    shared = annotate(name)
    decorated = shared(lambda: None)

    def held_after(rounds):
        for _ in range(rounds):
            with annotate(name, args={"n": 1}):
                decorated()
            rangesvc.push_range(name)
            rangesvc.pop_range()
            rangesvc.start(name, key)
            rangesvc.stop(name, key)
            rangesvc.end_range(rangesvc.start_range(name))
        gc.collect()
        return [sys.getrefcount(held) for held in (name, key, shared, Forgetful.handle)]

    references = held_after(100)
    blocks = sys.getallocatedblocks()
    assert held_after(200_000) == references
    assert sys.getallocatedblocks() - blocks < 1000
