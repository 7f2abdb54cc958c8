"""`RANGE_LISTEN=nvtx`, on programs that use the real package. Each needs its own process."""

import json
import sys

import pytest

from tests import witnesses
from tests.witnesses import nsight

pytest.importorskip("nvtx")

LISTEN = {"RANGE_LISTEN": "nvtx"}

EVERY_CALL = """
from nvtx import annotate, end_range, get_domain, mark, pop_range, push_range, start_range
import nvtx
made_first = annotate("made first")
import rangesvc

@nvtx.annotate(color="red", domain="lib")
def decorated(x):
    return x + 1

def work():
    with annotate("block", color="green", category="io", payload=7), rangesvc.annotate("ours"):
        assert decorated(1) == 2
        push_range("pushed", domain="lib", payload=0.5)
        mark("instant", color="yellow")
        pop_range("lib")
    with made_first:
        pass
    end_range(start_range("started"))
    domain = get_domain("fast")
    domain.push_range(domain.get_event_attributes("by attributes", category="net"))
    domain.pop_range()
    domain.end_range(domain.start_range(domain.get_event_attributes("by id")))
    domain.mark(domain.get_event_attributes("noted"))
"""

RECORD = """
import json
with rangesvc.testing.record() as recording:
    work()
assert not recording.open
details = lambda event: [event.domain, event.color, event.category, event.payload]
print(json.dumps([["/".join(event.path), *details(event)] for event in recording.ranges + recording.marks]))
"""

HEARD = [
    ["block/ours/decorated", "lib", 0xFF0000, None, None],
    ["block/ours/pushed", "lib", 0x0000FF, None, 0.5],
    ["block/ours", None, None, None, None],
    ["block", None, 0x008000, "io", 7],
    ["made first", None, None, None, None],
    ["started", None, None, None, None],
    ["by attributes", "fast", None, "net", None],
    ["by id", "fast", None, None, None],
    ["instant", None, 0xFFFF00, None, None],
    ["noted", "fast", None, None, None],
]


def calls(tool):
    kinds = ("push", "pop", "start", "end", "mark")
    return [(call.call, call.domain, call.name, call.attributes) for call in tool.calls(*kinds)]


@pytest.mark.parametrize("has_tool", [False, True])
def test_every_call_is_heard_with_its_details_though_its_name_was_imported_first(
    run_python, tmp_path, has_tool
):
    tool = witnesses.nvtx_tool(tmp_path).env if has_tool else {}
    result = run_python(EVERY_CALL + RECORD, {**LISTEN, **tool})
    assert (json.loads(result.stdout), result.stderr) == (HEARD, "")


@pytest.mark.parametrize(
    "variables", [{}, {"RANGE_BACKEND": "trace"}, {"RANGE_EXCLUDE": "block,pushed"}, {"RANGE_STEPS": "5:6"}]
)
def test_an_nvtx_tool_gets_just_what_it_got_before(run_python, tmp_path_factory, variables):
    seen = []
    for listen in ({}, LISTEN):
        tool = witnesses.nvtx_tool(tmp_path_factory.mktemp("tool"))
        run_python(EVERY_CALL + "work(); work()", {**tool.env, **variables, **listen})
        seen.append(calls(tool))
    assert seen[0] == seen[1]
    assert [name for _, _, name, _ in seen[1]].count("block") == 2


def test_nsight_systems_shows_each_range_once_and_the_recording_has_it_too(run_python, tmp_path, nsys):
    from rangesvc.trace import summarise

    run_python(
        EVERY_CALL + "work()", prefix=nsight.command(nsys, env={**LISTEN, "RANGE_OUTPUT": "ours.json"})
    )
    names = sorted(path.rpartition("/")[2] for path, *_ in HEARD)
    assert sorted(event["name"] for event in nsight.events(tmp_path)) == names
    recorded = {"/".join(row.path) for row in summarise([tmp_path / "ours.json"]).ranges}
    assert recorded == {path for path, *_ in HEARD[:-2]}


def test_the_real_roctx_gets_them(run_python, tmp_path, libroctx64):
    tool = witnesses.roctracer(tmp_path, libroctx64)
    run_python(EVERY_CALL + "work()", {**tool.env, **LISTEN})
    assert len(tool.paths()) == 6
    assert [name.rpartition(":")[2] for name in tool.names("push", "start", "mark")] == [
        *("block", "ours", "decorated", "pushed", "instant", "made first", "started"),
        *("by attributes", "by id", "noted"),
    ]


def test_a_function_that_was_decorated_earlier_under_a_tool_is_heard(run_python, tmp_path):
    program = """
import nvtx
work = nvtx.annotate("early", domain="lib")(lambda: None)
import rangesvc
"""
    tool = witnesses.nvtx_tool(tmp_path)
    assert json.loads(run_python(program + RECORD, {**tool.env, **LISTEN}).stdout) == [
        ["early", "lib", None, None, None]
    ]
    assert tool.paths() == ["early"]


@pytest.mark.parametrize("has_tool", [False, True])
def test_results_exceptions_signatures_and_pickles_stay_the_same(run_python, tmp_path, has_tool):
    program = """
        import inspect, pickle, rangesvc, nvtx

        @nvtx.annotate()
        def divide(a, b=2, *, scale=1):
            "Its own words."
            return a / b * scale

        @nvtx.annotate()
        def numbers():
            yield 1

        @nvtx.annotate("a class")
        class Thing:
            pass

        def outcome(function, *args):
            try:
                return function(*args)
            except Exception as error:
                return repr(error)

        def raises():
            with nvtx.annotate("block") as entered:
                raise KeyError(type(entered))

        print(divide(4), outcome(divide, 1, 0), outcome(raises), divide.__doc__, list(numbers()), type(Thing))
        print(inspect.isgeneratorfunction(numbers), type(nvtx.get_domain("a")).__mro__[-2].__name__[-6:])
        print(outcome(nvtx.pop_range), outcome(nvtx.end_range, None), outcome(nvtx.end_range, 3))
        print(outcome(nvtx.push_range, *"123456"))
        for each in (divide, nvtx.push_range, nvtx.get_domain, nvtx.annotate, nvtx.annotate("a", "red")):
            print(inspect.signature(each), pickle.dumps(each))
        print(rangesvc.status()["misuse"])
    """
    tool = witnesses.nvtx_tool(tmp_path).env if has_tool else {}
    before, after = (run_python(program, {**tool, **listen}) for listen in ({}, LISTEN))
    assert (after.stdout, after.stderr) == (before.stdout, before.stderr)


@pytest.mark.parametrize("has_tool", [False, True])
def test_a_generators_range_holds_its_body_and_started_ranges_can_overlap(run_python, tmp_path, has_tool):
    program = """
import copy, os, nvtx, rangesvc

@nvtx.annotate()
def numbers():
    with nvtx.annotate("body"):
        yield 1

def work():
    first, second = nvtx.start_range("first"), nvtx.start_range("second")
    assert type(first) is tuple if "NVTX_INJECTION64_PATH" in os.environ else copy.deepcopy(first) is None
    nvtx.end_range(first)
    nvtx.end_range(second)
    assert list(numbers()) == [1]
"""
    tool = witnesses.nvtx_tool(tmp_path).env if has_tool else {}
    heard = [path for path, *_ in json.loads(run_python(program + RECORD, {**LISTEN, **tool}).stdout)]
    assert list(dict.fromkeys(heard)) == ["first", "second", "numbers/body", "numbers"]


def test_the_two_libraries_never_pop_each_others_ranges_and_tasks_keep_their_own(run_python):
    program = """
import asyncio, nvtx, rangesvc

async def task(name):
    with nvtx.annotate(name):
        await asyncio.sleep(0)
        with nvtx.annotate("inner"):
            await asyncio.sleep(0)

async def both():
    await asyncio.gather(task("a"), task("b"))

def work():
    rangesvc.push_range("ours")
    nvtx.pop_range()
    nvtx.push_range("theirs")
    nvtx.pop_range()
    rangesvc.pop_range()
    asyncio.run(both())
"""
    heard = [path for path, *_ in json.loads(run_python(program + RECORD, LISTEN).stdout)]
    assert heard == ["ours/theirs", "ours", "a/inner", "a", "b/inner", "b"]


def test_configure_starts_and_stops_listening_and_filters_apply(run_python):
    program = """
import nvtx, pytest, rangesvc

def work():
    nvtx.mark("before")
    rangesvc.configure(listen=["NVTX"], exclude="lib:*")
    function = nvtx.annotate("function")(lambda: None)
    function()
    nvtx.mark("excluded", domain="lib")
    with pytest.raises(ValueError, match="listen='roctx' is not valid: expected one or more of nvtx, torch"):
        rangesvc.configure(listen="roctx")
    nvtx.mark("during")
    rangesvc.configure(listen=None)
    function()
    nvtx.mark("after")
"""
    assert [path for path, *_ in json.loads(run_python(program + RECORD).stdout)] == ["function", "during"]


@pytest.mark.parametrize("variables", [{}, {**LISTEN, "RANGE_DISABLE": "1"}, {**LISTEN, "NVTX_DISABLE": "1"}])
def test_unless_asked_the_package_is_left_alone(run_python, variables):
    program = """
        import rangesvc, nvtx
        assert nvtx.annotate("a")(print) is print
        assert "rangesvc" not in nvtx.push_range.__code__.co_filename.rpartition("site-packages")[2]
    """
    assert run_python(program, variables).stderr == ""


def test_listening_imports_neither_library(run_python):
    program = "import sys, rangesvc; print([name for name in ('nvtx', 'torch') if name in sys.modules])"
    assert run_python(program, {"RANGE_LISTEN": "nvtx,torch"}).stdout == "[]\n"


def test_a_bad_variable_warns_once_though_no_range_of_ours_comes_first(run_python):
    for program in ("import rangesvc", "import rangesvc; rangesvc.mark('a')"):
        stderr = run_python(program, {"RANGE_LISTEN": "nvtx,roctx"}).stderr
        assert (
            stderr.count("RANGE_LISTEN='nvtx,roctx' is not valid: expected one or more of nvtx, torch") == 1
        )


def test_another_package_of_that_name_gets_one_warning(run_python, tmp_path):
    (tmp_path / "nvtx.py").write_text("def mark(text): return text")
    result = run_python("import rangesvc, nvtx; print(nvtx.mark('a'))", LISTEN)
    assert (result.stdout, result.stderr.count("not NVIDIA's nvtx package")) == ("a\n", 1)


RUN = [sys.executable, "-m", "rangesvc", "run"]
UNMODIFIED = """
    import multiprocessing, sys
    assert "rangesvc" not in sys.modules
    from nvtx import annotate

    @annotate()
    def child():
        pass

    if __name__ == "__main__":
        with annotate("parent"):
            process = multiprocessing.get_context("spawn").Process(target=child)
            process.start()
            process.join()
"""


@pytest.mark.parametrize(("options", "variables"), [(["--listen", "nvtx,torch"], {}), ([], LISTEN)])
def test_run_hears_a_program_that_never_imports_rangesvc(run_python, options, variables):
    stdout = run_python(UNMODIFIED, variables, prefix=[*RUN, *options, "--"]).stdout
    assert {tuple(line.split()[:2]) for line in stdout.splitlines()} >= {("parent", "1"), ("child", "1")}


def test_run_refuses_a_bad_name_and_advises_when_nothing_is_heard(run_python):
    refused = run_python("print('ran')", prefix=[*RUN, "--listen", "nvxt", "--"], check=False)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--listen: 'nvxt' is not valid: expected one or more of nvtx, torch" in refused.stderr
    assert "(nvtx) are switched on" in run_python("pass", prefix=[*RUN, "--listen", "nvtx", "--"]).stderr
