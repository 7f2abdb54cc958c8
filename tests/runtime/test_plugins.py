"""Backends that other packages install."""

import pytest

PLUGINS = """
import os
from tests.runtime.vendor import Printer

class Attached(Printer):
    @classmethod
    def detect_tool(cls):
        return os.environ.get("MY_TOOL")

def factory():
    return Printer()
"""
PROGRAM = "import rangesvc; rangesvc.mark('a')"


@pytest.fixture
def install(tmp_path):
    def write(*entries):
        (tmp_path / "plugins.py").write_text(PLUGINS)
        info = tmp_path / "plugin-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
        (info / "entry_points.txt").write_text("\n".join(["[rangesvc.backends]", *entries]))

    return write


def test_an_entry_point_names_a_backend(run_python, install):
    install("Mine = plugins:factory")
    assert run_python(PROGRAM, env={"RANGE_BACKEND": "MINE"}).stdout == "mark a\nclose\n"


@pytest.mark.parametrize(("env", "heard"), [({"MY_TOOL": "mytool"}, "mark a\nclose\n"), ({}, "")])
def test_a_plugin_joins_auto_when_it_detects_its_tool(run_python, install, env, heard):
    install("mine = plugins:Attached", "other = plugins:factory")
    result = run_python(PROGRAM, env=env)
    assert (result.stdout, result.stderr) == (heard, "")


def test_a_broken_plugin_gives_one_warning_and_the_others_still_join(run_python, install):
    install("broken = no_such_module:Annotator", "mine = plugins:Attached")
    result = run_python(PROGRAM + "; rangesvc.configure()", env={"MY_TOOL": "mytool"})
    assert result.stdout == "mark a\nclose\n"
    assert result.stderr.count("`auto` leaves out broken: ModuleNotFoundError") == 1
