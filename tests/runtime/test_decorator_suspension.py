"""Decorated generators, coroutines and async generators."""

import asyncio
import contextlib
import functools
import gc
import inspect
import types
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesvc import annotate
from rangesvc.testing import record


class Batch:
    pass


def paths(recording):
    assert not recording.open
    assert not recording.marks
    return ["/".join(finished.path) for finished in recording.ranges]


def stubborn(log):
    """Returns when it is sent 0, and survives a KeyError and one GeneratorExit."""
    survived = KeyError, GeneratorExit
    try:
        while True:
            try:
                if (yield len(log)) == 0:
                    return "done"
            except survived as error:
                log.append((type(error), error.__context__))
                survived = KeyError
    finally:
        log.append("finally")


async def stubborn_stream(log):
    survived = KeyError, GeneratorExit
    try:
        while True:
            try:
                if (yield len(log)) == 0:
                    return
            except survived as error:
                log.append((type(error), error.__context__))
                survived = KeyError
    finally:
        log.append("finally")


THROWN = [KeyError, ValueError, GeneratorExit, StopIteration, StopAsyncIteration, KeyboardInterrupt]
ACTIONS = [("send", None), ("send", 0), ("send", 1), ("close",), *(("throw", error) for error in THROWN)]


def history(function, actions):
    log = []
    generator = function(log)
    for method, *arguments in [("send", None), *actions, ("close",), ("throw", ValueError)]:
        try:
            if inspect.isasyncgen(generator):
                log.append(getattr(generator, "a" + method)(*arguments).send(None))
            else:
                log.append(getattr(generator, method)(*arguments))
        except BaseException as error:
            log.append(repr(error))
    return list(log)


@pytest.mark.parametrize("function", [stubborn, stubborn_stream])
@given(st.lists(st.sampled_from(ACTIONS), max_size=5))
def test_send_throw_and_close_do_what_they_did(function, actions):
    assert history(annotate(function), actions) == history(function, actions)


def test_a_generator_has_a_range_for_each_resumption_and_none_for_its_creation():
    @annotate("load")
    def load():
        yield 1
        yield 2

    with record() as recording:
        batches = load()
        assert not recording.ranges
        for _ in batches:
            with annotate("consume"):
                pass
    assert paths(recording) == ["load", "consume", "load", "consume", "load"]


def test_a_range_held_across_a_yield_leaves_the_consumer_out():
    @annotate("load")
    def load():
        with annotate("file"):
            yield

    with record() as recording:
        for _ in load():
            with annotate("consume"):
                pass
    assert paths(recording) == ["load/file", "load", "consume", "load/file", "load"]


def test_a_suspended_generator_keeps_no_argument_or_value_alive():
    @annotate
    def relay(first):
        del first
        while True:
            yield Batch()

    argument, sent = Batch(), Batch()
    generator = relay(argument)
    references = [weakref.ref(x) for x in (argument, next(generator), sent, generator.send(sent))]
    del argument, sent
    assert [reference() for reference in references] == [None] * 4


def test_a_generator_serves_as_a_context_manager():
    @contextlib.contextmanager
    @annotate("guard")
    def guard():
        with contextlib.suppress(KeyError):
            yield

    with record() as recording, guard():
        raise KeyError
    assert paths(recording) == ["guard", "guard"]


def test_a_generator_based_coroutine_can_still_be_awaited():
    @annotate
    @types.coroutine
    def pause():
        yield
        return 7

    async def main():
        return await pause()

    assert asyncio.run(main()) == 7


def test_interleaved_coroutines_each_cover_their_own_body():
    @annotate("wait")
    async def wait(name, turns):
        with annotate(name):
            for _ in range(turns):
                await asyncio.sleep(0)
        return name

    async def main():
        return await asyncio.gather(wait("short", 1), wait("long", 3))

    with record() as recording:
        wait("never started", 0).close()
        assert asyncio.run(main()) == ["short", "long"]
    assert paths(recording) == ["wait/short", "wait", "wait/long", "wait"]


def test_cancelling_a_coroutine_ends_its_range():
    async def main():
        task = asyncio.create_task(annotate("forever")(asyncio.Event().wait)())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    with record() as recording:
        assert asyncio.run(main())
    assert paths(recording) == ["forever"]


class Client:
    async def __call__(self, x):
        with annotate("body"):
            return x


@pytest.mark.parametrize("target", [Client(), Client().__call__, functools.partial(Client.__call__, None)])
def test_the_range_covers_the_coroutine_behind_any_callable(target):
    decorated = annotate("call")(target)
    assert inspect.iscoroutinefunction(decorated) == inspect.iscoroutinefunction(target)
    with pytest.raises(TypeError):
        decorated()
    with record() as recording:
        assert asyncio.run(decorated(1)) == 1
    assert paths(recording) == ["call/body", "call"]


def test_an_async_generator_leaves_the_consumer_out():
    @annotate("stream")
    async def stream():
        await asyncio.sleep(0)
        yield

    async def main():
        async for _ in stream():
            with annotate("consume"):
                pass

    with record() as recording:
        asyncio.run(main())
    assert paths(recording) == ["stream", "consume", "stream"]


@pytest.mark.parametrize("collected", [False, True])
def test_the_loop_cleans_up_an_abandoned_async_generator_once(collected):
    log = []

    @annotate
    async def stream(owner):
        try:
            yield
        finally:
            await asyncio.sleep(0)
            log.append("cleaned")

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: log.append(context))
        cycle = []
        cycle.append(stream(cycle))
        await anext(cycle[0])
        if collected:
            del cycle
            gc.collect()
            for _ in range(5):
                await asyncio.sleep(0)
            return log.copy()
        return cycle

    assert asyncio.run(main())
    assert log == ["cleaned"]
