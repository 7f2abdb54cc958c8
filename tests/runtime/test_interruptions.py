"""Exceptions from the program's signal handlers arrive, and leave nothing open."""

import json
import sysconfig

import pytest

from tests import witnesses

# A round goes on until its one signal has been handled, so a busy machine changes only where that happens.
AT_RANDOM_MOMENTS = """
    import gc, itertools, random, signal, rangesvc
    from rangesvc import _core, annotate
    from rangesvc.graphs import UNLABELLED, Replay

    @annotate
    def function():
        rangesvc.mark("mark", payload=next(numbers))

    @annotate
    def generator():
        yield 1
        yield 2

    @annotate
    async def coroutine():
        function()

    def use_everything():
        with annotate("with", args=[("number", next(numbers))]):
            function()
        suspended.append(generator())  # Python ignores an exception in any generator that it collects
        list(suspended[-1])
        for _ in rangesvc.steps(range(2)):
            rangesvc.counter("counter", 1)
        for _ in loader:
            pass
        for _ in rangesvc.steps(itertools.count()):
            break
        with rangesvc.step(), Replay(UNLABELLED):
            rangesvc.progress()
        suspended.append(coroutine())
        list(suspended[-1].__await__())
        try:
            rangesvc.push_range("pushed")
            rangesvc.start("keyed")
        finally:
            try:
                rangesvc.pop_range()
            finally:
                rangesvc.stop("keyed")
        rangesvc.status()

    def until_interrupted():  # Python 3.13 leaves a loop's jump outside the `try` round it
        while not raised:
            use_everything()

    def on_alarm(*_):
        raised.append(kind())
        raise raised[-1]

    chance, numbers, loader = random.Random(11), itertools.count(), rangesvc.steps([1, 2])
    signal.signal(signal.SIGALRM, on_alarm)
    gc.disable()  # or an earlier round's generators would be finalised in the middle of this one
    for round in range(3000):
        kind = chance.choice([KeyboardInterrupt, TimeoutError, ValueError, RuntimeError])
        raised, suspended = [], []
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 5e-4))
            until_interrupted()
            raise SystemExit(f"round {round}: {raised[0]!r} was lost")
        except kind as error:
            assert error is raised[0]
            assert not _core.open_scopes(), (round, _core.open_scopes())
"""


def test_an_exception_at_any_moment_arrives_and_leaves_the_vendor_balanced(run_python, tmp_path):
    tool = witnesses.roctx_sdk(tmp_path)
    variables = {"RANGE_BACKEND": "rocm,trace", "RANGE_OUTPUT": "/dev/null"}
    result = run_python(AT_RANDOM_MOMENTS, {**tool.env, **variables})
    assert "Exception ignored" not in result.stderr
    assert "was lost" not in result.stderr
    calls = [call.call for call in tool.calls("push", "pop", "start", "end")]
    assert calls.count("push") == calls.count("pop") > 0
    assert calls.count("start") == calls.count("end")


@pytest.mark.parametrize(
    "handler", ["fail", "lambda *_: fail()", "partial(fail, 1)", "Handler()", "Handler().once"]
)
def test_every_kind_of_handler_is_recognised(run_python, handler):
    program = f"""
        import signal, rangesvc
        from functools import partial

        def fail(*_):
            raise TimeoutError

        class Handler:
            def __call__(self, number, frame):
                del number, frame
                fail()

            def once(self, number, frame):
                signal.signal(number, signal.SIG_DFL)
                fail()

        class Loss:
            def __float__(self):
                signal.raise_signal(signal.SIGALRM)

        signal.signal(signal.SIGALRM, {handler})
        try:
            rangesvc.counter("loss", Loss())
            print("lost")
        except TimeoutError:
            print("arrived")
    """
    assert run_python(program, {"RANGE_OUTPUT": "/dev/null"}).stdout == "arrived\n"


FIRST_RANGE = """
    import signal, sys, threading, rangesvc

    def fail(*_):
        raise TimeoutError

    class Finder:
        def find_spec(self, *_):
            sys.meta_path.remove(self)
            try:
                signal.raise_signal(signal.SIGALRM)
            except OSError:  # as importlib does
                pass
            {then}

    signal.signal(signal.SIGALRM, fail)
    sys.meta_path.insert(0, Finder())
    try:
        with rangesvc.annotate("first"):
            print("lost")
    except TimeoutError:
        rangesvc.mark("later")
    assert signal.getsignal(signal.SIGALRM) is fail
"""


@pytest.mark.parametrize("then", ["pass", "threading.Event().wait()"])
def test_an_exception_in_the_first_ranges_imports_arrives_and_recording_goes_on(run_python, tmp_path, then):
    assert run_python(FIRST_RANGE.format(then=then), {"RANGE_OUTPUT": "out.json"}).stdout == ""
    assert "later" in [event.get("name") for event in json.loads((tmp_path / "out.json").read_text())]


@pytest.mark.parametrize("first", ["import rangesvc", "pass"])
def test_a_subinterpreter_leaves_the_main_one_working(run_python, tmp_path, first):
    pytest.importorskip("_testcapi")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("a free-threaded Python refuses the core in a subinterpreter")
    program = f"""
        import _testcapi
        {first}
        assert _testcapi.run_in_subinterp("import rangesvc; assert rangesvc.annotate(lambda: 1)()") == 0
        import rangesvc
        rangesvc.configure(output="out.json")
        assert rangesvc.annotate("main")(lambda: 1)() == 1
    """
    assert "rangesvc:" not in run_python(program).stderr
    assert "main" in [event.get("name") for event in json.loads((tmp_path / "out.json").read_text())]
