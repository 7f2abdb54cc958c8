"""The NVTX backend, on the real nvtx package, seen by an injection library."""

import pytest

from tests import witnesses
from tests.witnesses.contract import MEMORY_LIMIT_MB, THREE_STEPS, VendorContract, growth_mb

pytest.importorskip("nvtx")

CONFIGURE = "import rangesvc; rangesvc.configure(backend='nvtx')"
LISTENING = "from rangesvc.backends.nvtx import Annotator; print(Annotator().listening)"


@pytest.fixture
def tool(tmp_path):
    return witnesses.nvtx_tool(tmp_path)


@pytest.fixture
def forgetful_tool():
    return {"NVTX_INJECTION64_PATH": witnesses.build("nvtx_null")}


class TestContract(VendorContract):
    backend = "nvtx"


def test_domain_colour_category_and_payload_reach_the_tool(run_python, tool):
    program = """
        from rangesvc import annotate
        with annotate("read", color=0x123456, domain="io", category="disk", payload=7):
            with annotate("parse", category=42, payload=0.25):
                pass
    """
    run_python(program, env=tool.env)
    (read, parse), (disk,) = tool.calls("push"), tool.calls("category")
    assert (read.domain, disk.domain, disk.name) == ("io", "io", "disk")
    assert read.attributes == {"color": 0x123456, "category": disk.id, "payload": 7}
    assert (parse.domain, parse.attributes["category"], parse.attributes["payload"]) == ("", 42, 0.25)


def test_categories_agree_with_those_of_code_that_uses_nvtx_itself(run_python, tool):
    program = """
        import nvtx, rangesvc
        nvtx.mark("theirs", category="first")
        rangesvc.mark("ours", category="second")
        rangesvc.mark("ours", category="first")
    """
    run_python(program, env=tool.env)
    theirs, second, first = (call.attributes["category"] for call in tool.calls("mark"))
    assert theirs == first != second


def test_each_domain_has_its_own_stack(run_python, tool):
    program = """
        import rangesvc
        rangesvc.push_range("a", domain="one")
        rangesvc.push_range("b", domain="two")
        rangesvc.pop_range(domain="one")
        rangesvc.pop_range(domain="two")
    """
    run_python(program, env=tool.env)
    assert tool.paths() == ["a", "b"]
    assert [call.domain for call in tool.calls("pop")] == ["one", "two"]


def test_a_name_is_registered_once_while_its_payload_changes(run_python, tool):
    run_python("import rangesvc\nfor i in range(100): rangesvc.mark('batch', payload=i)", env=tool.env)
    assert tool.names("register") == ["batch"]
    assert [call.attributes["payload"] for call in tool.calls("mark")] == list(range(100))


def test_numpy_scalars_and_bools_are_numbers(run_python, tool):
    program = """
        import numpy, rangesvc
        for payload in [numpy.int32(3), numpy.float32(0.5), True]:
            rangesvc.mark("value", payload=payload)
    """
    assert run_python(program, env=tool.env).stderr == ""
    assert [call.attributes["payload"] for call in tool.calls("mark")] == [3, 0.5, 1]


def test_a_bad_payload_or_category_costs_one_warning_and_not_the_range(run_python, tool):
    program = """
        from rangesvc import annotate
        for payload in ["text", 2**70, {}, [[1], [2, 3]], object()]:
            with annotate("kept", payload=payload, category=2**40):
                pass
    """
    result = run_python(program, env={**tool.env, "PYTHONWARNINGS": "error"})
    assert tool.paths() == ["kept"] * 5
    assert {(call.attributes["payload"], call.attributes["category"]) for call in tool.calls("push")} == {
        (None, 0)
    }
    assert result.stderr.count("the payload of 'kept' is left out") == 1


def test_endless_domains_categories_and_counters_take_little_memory(run_python, forgetful_tool):
    statement = "rangesvc.mark('m', domain=f'd{i}', category=f'c{i}'); rangesvc.counter(f'n{i}', 1)"
    assert growth_mb(run_python, forgetful_tool, statement, 200_000) < MEMORY_LIMIT_MB


def test_a_range_past_the_limit_on_domains_goes_to_the_default_domain(run_python, tool):
    program = "import rangesvc\nfor i in range(1100): rangesvc.mark('m', domain=f'd{i}')"
    result = run_python(program, env=tool.env)
    assert [call.domain for call in tool.calls("mark")] == [f"d{i}" for i in range(1024)] + [""] * 76
    assert result.stderr.count("too many distinct NVTX domains") == 1


@pytest.mark.parametrize(("steps", "inside"), [("1:2", [1]), (":1", [0]), ("1:", [1, 2])])
def test_a_range_spans_the_window_of_steps(run_python, tool, steps, inside):
    run_python(THREE_STEPS, env={**tool.env, "RANGE_STEPS": steps})
    tool.paths()
    calls = [call for call in tool.calls("start", "end", "push") if call.name not in ("step", "fetch")]
    assert [call.name for call in calls] == ["window", *(f"work {index}" for index in inside), ""]
    assert calls[0].domain == calls[-1].domain == "rangesvc"


def test_a_forked_child_leaves_its_parents_window_open(run_python, tool):
    program = """
        import os, rangesvc
        for index in rangesvc.steps(range(3)):
            if index == 1 and os.fork():
                os.wait()
    """
    run_python(program, env={**tool.env, "RANGE_STEPS": "1:2"})
    tool.paths()
    assert len(tool.calls("end")) == 1


def test_it_listens_only_to_a_tool_and_only_while_nvtx_is_enabled(run_python, tool):
    assert run_python(LISTENING).stdout == "False\n"
    assert run_python(LISTENING, env=tool.env).stdout == "True\n"
    assert run_python(LISTENING, env={**tool.env, "NVTX_DISABLE": "1"}).stdout == "False\n"


def test_a_missing_package_gives_the_install_command(run_python):
    result = run_python(f"import sys; sys.modules['nvtx'] = None; {CONFIGURE}", check=False)
    assert "pip install 'nvtx>=" in result.stderr.splitlines()[-1]


def test_another_package_called_nvtx_is_named_as_the_cause(run_python, tmp_path):
    (tmp_path / "nvtx").mkdir()
    (tmp_path / "nvtx" / "__init__.py").write_text("def annotate(*args): ...")
    message = run_python(CONFIGURE, env={"PYTHONPATH": tmp_path}, check=False).stderr.splitlines()[-1]
    assert "is not NVIDIA's nvtx package" in message
    assert "rocm backend" in message
