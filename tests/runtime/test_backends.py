"""Users' own backends, working and failing."""

import warnings

import pytest

import rangesvc
from rangesvc import annotate
from tests.runtime.vendor import Vendor


def failing(method, error):
    def fail(self, *arguments):
        raise error

    return type("Failing", (Vendor,), {method: fail})()


def use_everything():
    with annotate("a"):
        rangesvc.mark("b")
        rangesvc.counter("c", 1)
    rangesvc.end_range(rangesvc.start_range("d"))


@pytest.mark.parametrize("method", ["prepare", "push", "pop", "start", "end", "mark", "counter", "close"])
def test_a_failing_backend_warns_once_and_spares_the_others(vendor, method):
    broken = failing(method, OSError("no device"))
    rangesvc.configure(backend=[broken, vendor])
    with pytest.warns(RuntimeWarning, match="vendor failed with OSError: no device") as caught:
        use_everything()
        use_everything()
        rangesvc.configure(backend=vendor)
    assert len(caught) == 1
    assert vendor.calls == ["push a", "mark b", "pop a", "start d", "end d"] * 2
    assert broken.faults == []  # a range that failed to begin is not ended


def test_a_failure_does_not_raise_when_warnings_are_errors(capsys):
    rangesvc.configure(backend=failing("push", OSError("no device")))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        use_everything()
    assert capsys.readouterr().err.count("no device") == 1


@pytest.mark.parametrize("method", ["prepare", "push", "pop", "start", "end", "mark", "counter"])
@pytest.mark.parametrize("order", ["Interrupted, other", "other, Interrupted"])
def test_ctrl_c_inside_a_backend_reaches_the_program(run_python, order, method):
    result = run_python(f"""
        import signal, time, rangesvc
        from tests.runtime.vendor import Vendor

        class Interrupted(Vendor):
            def {method}(self, *arguments):
                del Interrupted.{method}
                signal.raise_signal(signal.SIGINT)

        other = Vendor()
        rangesvc.configure(backend=[{order}])

        @rangesvc.annotate("a")
        def work():
            rangesvc.mark("b")
            rangesvc.counter("c", 1)
            rangesvc.start("d")
            rangesvc.stop("d")

        try:
            work()
            for _ in range(500):
                time.sleep(0.01)
        except KeyboardInterrupt:
            print("interrupted", other.stack, other.faults)
    """)
    assert (result.stdout, result.stderr) == ("interrupted [] []\n", "")


def test_a_backend_that_annotates_does_not_hear_itself():
    class Annotated(Vendor):
        push = annotate("inside")(Vendor.push)

    backend = Annotated()
    rangesvc.configure(backend=backend)
    with annotate("a"):
        pass
    assert backend.calls == ["push a", "pop a"]


def test_start_and_end_serve_a_backend_with_no_stack():
    class Stackless(Vendor):
        push, pop = rangesvc.ActivityAnnotator.push, rangesvc.ActivityAnnotator.pop

    backend = Stackless()
    rangesvc.configure(backend=backend)
    with annotate("a"):
        rangesvc.push_range("b")
    rangesvc.pop_range()
    assert backend.calls == ["start a", "start b", "end a", "end b"]


def test_status_names_the_backends_and_their_libraries(vendor, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    vendor.libraries = ("libvendor.so",)
    rangesvc.configure(backend=[vendor, " None , NOOP"])
    status = rangesvc.status()
    assert (status["backends"], status["libraries"]) == (["vendor", "noop"], ["libvendor.so"])
    assert (status["rank"], status["collecting"], status["disabled"]) == (3, True, False)
