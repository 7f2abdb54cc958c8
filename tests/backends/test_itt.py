"""The ITT backend, on the real ittapi package, seen by a collector."""

import pytest

from tests import witnesses
from tests.witnesses.contract import MEMORY_LIMIT_MB, THREE_STEPS, VendorContract, growth_mb, window_calls

pytest.importorskip("ittapi")


@pytest.fixture
def tool(tmp_path):
    return witnesses.itt_collector(tmp_path)


@pytest.fixture
def forgetful_tool(tool):
    return {**tool.env, "WITNESS_LOG": ""}


class TestContract(VendorContract):
    backend = "itt"


def test_a_mark_is_an_empty_task_in_its_domain(run_python, tool):
    run_python("import rangesvc; rangesvc.mark('a'); rangesvc.mark('b', domain='io')", env=tool.env)
    assert [(call.call, call.domain, call.name) for call in tool.calls()] == [
        ("push", "rangesvc", "a"),
        ("pop", "rangesvc", ""),
        ("push", "io", "b"),
        ("pop", "io", ""),
    ]


def test_the_collector_is_paused_outside_the_window_of_steps(run_python, tool):
    run_python(THREE_STEPS, env={**tool.env, "RANGE_STEPS": "1:2"})
    assert window_calls(tool) == ["pause", "resume", "work 1", "pause"]


def test_overlapped_tasks_take_no_lasting_memory(run_python, forgetful_tool):
    statement = "rangesvc.end_range(rangesvc.start_range('request'))"
    assert growth_mb(run_python, forgetful_tool, statement, 500_000) < MEMORY_LIMIT_MB / 10


def test_past_the_limit_on_names_tasks_are_kept_and_old_names_still_work(run_python, tool):
    program = """
        import rangesvc
        for name in ["first", *(f"{i:1000}" for i in range(5100)), "last", "first"]:
            rangesvc.mark(name)
    """
    result = run_python(program, env=tool.env)
    assert tool.paths()[-2:] == ["(too many names)", "first"]
    assert result.stderr.count("too many distinct ITT task names") == 1


def test_a_missing_package_gives_the_install_command(run_python):
    program = "import sys, rangesvc; sys.modules['ittapi'] = None; rangesvc.configure(backend='itt')"
    assert "pip install 'rangesvc[itt]'" in run_python(program, check=False).stderr.splitlines()[-1]
