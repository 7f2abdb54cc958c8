"""Ranges and errors that turn up where nothing expects them."""

import asyncio
import gc
import pickle
import signal
import threading
import weakref

import pytest

import rangesvc
from rangesvc.testing import record


class Quiet(rangesvc.ActivityAnnotator):
    closed = False

    def start(self, activity): ...
    def end(self, activity, handle): ...
    def mark(self, activity): ...

    def close(self):
        self.closed = True


def test_a_range_pushed_by_a_task_ends_with_the_task():
    async def forgetful():
        rangesvc.push_range("left open")

    async def main():
        await asyncio.create_task(forgetful())
        await asyncio.sleep(0)
        with rangesvc.annotate("after"):
            pass

    with record() as recording:
        asyncio.run(main())
        gc.collect()
    assert sorted(each.name for each in recording.ranges) == ["after", "left open"]


def test_a_handle_pickles_and_does_not_keep_a_cycle_alive():
    holder = Quiet()
    holder.handle = rangesvc.start_range("a", args={"holder": holder})
    assert pickle.loads(pickle.dumps(holder.handle)) is None
    rangesvc.end_range(holder.handle)
    alive = weakref.ref(holder)
    del holder
    gc.collect()
    assert alive() is None


def test_a_failed_configure_leaves_the_users_backend_open():
    mine = Quiet()
    with pytest.raises(ValueError, match="nope"):
        rangesvc.configure(backend=[mine, "nope"])
    assert not mine.closed


def test_a_signal_handlers_error_inside_a_backend_reaches_the_program():
    class Interrupted(Quiet):
        def mark(self, activity):
            signal.raise_signal(signal.SIGUSR1)

    def handler(number, frame):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, handler)
    rangesvc.configure(backend=Interrupted())
    try:
        with pytest.raises(TimeoutError):
            rangesvc.mark("a")
            sorted(range(9), key=lambda number: -number)
    finally:
        rangesvc.configure(backend=None)
        signal.signal(signal.SIGUSR1, before)


def test_an_exit_on_another_thread_does_not_cut_the_next_use_short():
    shared = rangesvc.annotate("shared")

    def carrier():
        with shared:
            yield

    generator = carrier()
    thread = threading.Thread(target=next, args=(generator,))
    thread.start()
    thread.join()
    generator.close()
    with record() as recording, shared, rangesvc.annotate("child"):
        pass
    assert [each.path for each in recording.ranges] == [("shared", "child"), ("shared",)]
