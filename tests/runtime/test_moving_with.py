"""A generator can carry a `with` to another thread, and end it there."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rangesvc import annotate


def stream(scope):
    with scope:
        yield


def work(name):
    with annotate(name):
        pass


@pytest.mark.parametrize("shared", [False, True])
def test_it_ends_at_once_and_is_no_parent_of_later_ranges(vendor, recording, shared):
    common = annotate("stream")
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for begins, ends in [(first, second), (second, first), (first, second)]:
            generator = stream(common if shared else annotate("stream"))
            begins.submit(next, generator).result()
            ends.submit(list, generator).result()
            assert recording.open == []
            begins.submit(work, "later").result()
    assert [each.path for each in recording.ranges] == [("stream",), ("later",)] * 3


def test_a_thread_that_does_nothing_more_pops_it_as_it_exits(vendor):
    with ThreadPoolExecutor(1) as pool:
        generator = stream(annotate("stream"))
        pool.submit(next, generator).result()
        generator.close()
    assert vendor.calls == ["push stream", "pop stream"]


def test_it_can_outlive_its_thread(vendor, recording):
    generator = stream(annotate("stream"))
    for target, argument in [(next, generator), (work, "other")]:
        thread = threading.Thread(target=target, args=(argument,))
        thread.start()
        thread.join()
    vendor.assert_balanced()
    assert [each.name for each in recording.open] == ["stream"]
    generator.close()
    assert [each.name for each in recording.ranges] == ["other", "stream"]


def test_the_ranges_round_it_and_above_it_stay_whole(vendor, recording):
    generator = stream(annotate("stream"))
    with ThreadPoolExecutor(1) as pool, annotate("outer"):
        next(generator)
        with annotate("above"):
            pool.submit(generator.close).result()
        work("later")
    assert [each.name for each in recording.ranges] == ["stream", "above", "later", "outer"]
    assert recording.ranges[2].path == ("outer", "later")
    assert len(vendor.calls) == 8
