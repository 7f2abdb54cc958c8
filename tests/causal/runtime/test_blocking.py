"""Locks and queues, when a signal's handler runs in a pause."""

import queue
import sys
import threading
from itertools import count

import pytest

from rangesvc.causal.runtime import _blocking


class Pauses:
    """Stands in for the runtime, and calls `handler` in one pause."""

    def __init__(self, number, handler):
        self.numbers, self.number, self.handler = count(), number, handler

    def pay(self):
        if next(self.numbers) == self.number:
            self.handler()
        return 0.0

    def wait(self, block):
        self.pay()
        waker_delay = block()
        self.pay()
        return waker_delay is not None


@pytest.fixture
def in_pause(monkeypatch):
    return lambda *when: monkeypatch.setattr(_blocking, "_runtime", Pauses(*when), raising=False)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("kind", [_blocking.Lock, _blocking.RLock])
@pytest.mark.parametrize("number", range(4))
def test_ctrl_c_in_a_conditions_wait_stays_a_keyboard_interrupt_and_frees_the_lock(in_pause, kind, number):
    in_pause(number, interrupt)
    condition = threading.Condition(kind())
    with pytest.raises(KeyboardInterrupt), condition:
        condition.wait(0)
    assert not condition._is_owned()


def test_ctrl_c_just_after_a_wait_frees_the_lock(in_pause):
    lock = _blocking.Lock()
    lock.acquire(False)
    handlers = iter([lambda: None, lock._lock.release, interrupt])
    in_pause(0, None)
    _blocking._runtime.pay = lambda: next(handlers)()
    with pytest.raises(KeyboardInterrupt):
        lock.acquire()
    assert not lock.locked()


@pytest.mark.parametrize("number", range(6))
def test_a_handler_can_take_a_reentrant_lock_in_any_pause(in_pause, number):
    lock, taken = _blocking.RLock(), []
    in_pause(number, lambda: taken.append(lock.acquire(False)))
    with lock, lock:
        threading.Condition(lock).wait(0)
    assert taken == [True]


@pytest.mark.parametrize("number", range(3))
def test_a_handler_can_put_on_a_simple_queue_in_any_pause(in_pause, number):
    items, got = _blocking.SimpleQueue(), []
    in_pause(number, lambda: items.put_nowait("handler's"))
    items.put("program's")
    for _ in range(3):
        try:
            got.append(items.get(timeout=0))
        except queue.Empty:
            continue
    assert sorted(got) == ["handler's", "program's"]


QUESTIONS = """
    import _thread, copy, inspect, pickle, queue, sys, threading, time
    native = threading.Lock(), threading.RLock(), queue.SimpleQueue()
    if {replaced}:
        from rangesvc.causal.runtime import _blocking
        _blocking.install(None)
    for old, new in zip(native, (threading.Lock(), threading.RLock(), queue.SimpleQueue())):
        print(type(new), type(new) == type(old), isinstance(new, type(old)), isinstance(old, type(new)))
    print(type(threading.Lock()) is _thread.LockType, isinstance(threading.RLock(), _thread.LockType))
    for function in time.sleep, threading.Lock:
        print(function, function.__name__, function.__module__, inspect.isbuiltin(function))
    print(pickle.loads(pickle.dumps(time.sleep)) is copy.deepcopy(time.sleep) is time.sleep)
    print(pickle.loads(pickle.dumps(queue.SimpleQueue)) is queue.SimpleQueue, threading.Thread.join.__doc__)
"""


def test_the_replacements_describe_themselves_as_the_originals_do(run_python):
    answers = [run_python(QUESTIONS.format(replaced=replaced)).stdout for replaced in (True, False)]
    assert answers[0] == answers[1]


def test_a_lock_is_released_though_a_handler_raises_before_our_code_can_catch_it(in_pause):
    in_pause(0, lambda: None)
    lock = _blocking.Lock()

    def interrupt_on_entry(frame, event, argument):
        raise KeyboardInterrupt  # Python then removes this function

    with pytest.raises(KeyboardInterrupt), lock:
        sys.settrace(interrupt_on_entry)
    assert not lock.locked()
