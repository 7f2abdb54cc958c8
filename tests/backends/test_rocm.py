"""The ROCTX backend, on the real libroctx64 and on a stand-in for the SDK's library."""

import shutil

import pytest
from rangesvc.backends import rocm

from tests import witnesses
from tests.witnesses.contract import THREE_STEPS, VendorContract, window_calls

LIBRARY_IN_USE = "from rangesvc.backends.rocm import Annotator; print(*Annotator().libraries)"
ROCPROFV3 = {"ROCP_TOOL_LIBRARIES": "/opt/rocm/lib/rocprofiler-sdk/librocprofiler-sdk-tool.so"}
ROCPROF = {"ROCTRACER_DOMAIN": ":roctx:hip"}


@pytest.fixture
def sdk():
    return witnesses.build("roctx_sdk", witnesses.SDK_NAME)


@pytest.fixture
def forgetful_tool(tool):
    return {**tool.env, "WITNESS_LOG": ""}


@pytest.fixture
def rocm_path(tmp_path, sdk, libroctx64):
    """An installation with both libraries."""
    (tmp_path / "rocm/lib").mkdir(parents=True)
    shutil.copy(sdk, tmp_path / "rocm/lib")
    shutil.copy(libroctx64, tmp_path / "rocm/lib/libroctx64.so.4")
    return tmp_path / "rocm"


class TestRealLibroctx64(VendorContract):
    backend = "rocm"

    @pytest.fixture
    def tool(self, tmp_path, libroctx64):
        return witnesses.roctracer(tmp_path, libroctx64)

    def test_a_window_of_steps_works_though_the_library_cannot_pause(self, run_python, tool):
        assert self.run(run_python, tool, THREE_STEPS, RANGE_STEPS="1:2").stderr == ""
        assert window_calls(tool) == ["work 1"]


class TestSdkLibrary(VendorContract):
    backend = "rocm"

    @pytest.fixture
    def tool(self, tmp_path):
        return witnesses.roctx_sdk(tmp_path)

    def test_all_threads_are_paused_outside_the_window_of_steps(self, run_python, tool):
        self.run(run_python, tool, THREE_STEPS, RANGE_STEPS="1:2")
        assert window_calls(tool) == ["pause", "resume", "work 1", "pause"]
        assert {call.id for call in tool.calls("pause", "resume")} == {0}

    @pytest.mark.parametrize(
        ("selected", "window", "expected"),
        [
            ("1", "1:2", ["resume", "work 1", "pause"]),
            ("1", "0:1", ["resume", "work 0", "pause"]),
            ("0", "0:1", ["work 0", "pause"]),
        ],
    )
    def test_the_tool_is_told_only_of_changes(self, run_python, tool, selected, window, expected):
        self.run(run_python, tool, THREE_STEPS, RANGE_STEPS=window, ROCPROF_SELECTED_REGIONS=selected)
        assert window_calls(tool) == expected

    def test_neither_a_fork_nor_a_new_backend_repeats_a_pause_or_a_resumption(self, run_python, tool):
        program = """
            import os, rangesvc
            for _ in rangesvc.steps(range(3)):
                if not (child := os.fork()):
                    rangesvc.mark("worker")
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
                rangesvc.configure(backend="noop")
                rangesvc.configure(backend="rocm")
        """
        self.run(run_python, tool, program, RANGE_STEPS="1:2")
        assert [call.call for call in tool.calls("pause", "resume")] == ["pause", "resume", "pause"]

    def test_the_preloaded_library_wins_over_installed_ones(self, run_python, tool, sdk, rocm_path):
        assert self.run(run_python, tool, LIBRARY_IN_USE, ROCM_PATH=rocm_path).stdout == f"{sdk}\n"

    def test_the_methods_also_work_from_python(self, run_python, tool):
        program = """
            from rangesvc.backends.rocm import Annotator
            backend = Annotator()
            backend.end(b"range", backend.start(b"range"))
            backend.mark(b"mark")
        """
        self.run(run_python, tool, program)
        calls = [(call.call, call.name, call.id) for call in tool.calls()]
        assert calls == [("start", "range", 1), ("end", "", 1), ("mark", "mark", 0)]


@pytest.mark.parametrize(
    ("env", "expected"),
    [(ROCPROFV3, witnesses.SDK_NAME), (ROCPROF, "libroctx64.so.4"), ({}, witnesses.SDK_NAME)],
)
def test_the_search_finds_the_library_that_the_tool_hears(run_python, rocm_path, env, expected):
    result = run_python(LIBRARY_IN_USE, env={"ROCM_PATH": rocm_path, **env})
    assert result.stdout == f"{rocm_path}/lib/{expected}\n"


def test_a_global_libroctx64_does_not_hide_the_sdk_from_its_tools(run_python, rocm_path, libroctx64):
    program = f"import ctypes; ctypes.CDLL('{libroctx64}', ctypes.RTLD_GLOBAL); {LIBRARY_IN_USE}"
    result = run_python(program, env={"ROCM_PATH": rocm_path, **ROCPROFV3})
    assert result.stdout == f"{rocm_path}/lib/{witnesses.SDK_NAME}\n"


@pytest.mark.parametrize("wheel", ["torch", "_rocm_sdk_core"])
def test_a_library_in_a_wheel_is_found_without_importing_it(run_python, tmp_path, sdk, wheel):
    (tmp_path / wheel / "lib").mkdir(parents=True)
    (tmp_path / wheel / "__init__.py").write_text("raise SystemExit('imported')")
    library = shutil.copy(sdk, tmp_path / wheel / "lib")
    assert run_python(LIBRARY_IN_USE).stdout == f"{library}\n"


def test_the_variable_replaces_the_search(run_python, tmp_path, sdk):
    library = shutil.copy(sdk, tmp_path / "my roctx.so")
    tool = witnesses.Witness(tmp_path, RANGE_BACKEND="roctx", RANGE_ROCTX_LIBRARY=library)
    run_python("import rangesvc; rangesvc.mark('here')", env=tool.env)
    assert tool.names("mark") == ["here"]


def test_a_missing_library_gives_one_warning_and_the_program_runs_on(run_python):
    env = {"RANGE_BACKEND": "rocm", "RANGE_ROCTX_LIBRARY": "/missing/libroctx64.so"}
    result = run_python("import rangesvc; rangesvc.mark('a'); rangesvc.mark('b'); print('done')", env=env)
    assert result.stdout == "done\n"
    assert result.stderr.count("/missing/libroctx64.so") == 1


def test_a_library_that_is_not_roctx_is_refused():
    with pytest.raises(OSError, match=r"is not a ROCTX library.*RANGE_ROCTX_LIBRARY"):
        rocm.Annotator("libm.so.6")


def test_a_failed_search_names_the_broken_file_and_the_remedy(run_python, tmp_path):
    if rocm.library_candidates():
        pytest.skip("this machine has a ROCTX library")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libroctx64.so.4").write_text("cut short")
    message = run_python(LIBRARY_IN_USE, env={"ROCM_PATH": tmp_path}, check=False).stderr.splitlines()[-1]
    assert f"{tmp_path}/lib/libroctx64.so.4" in message
    assert "apt install" in message


def test_the_candidates_are_listed_once_each(monkeypatch, rocm_path):
    (rocm_path / "lib/libroctx64.so").symlink_to("libroctx64.so.4")
    monkeypatch.setenv("ROCM_PATH", str(rocm_path))
    found = [path for path in rocm.library_candidates() if path.startswith(str(rocm_path))]
    assert found == [f"{rocm_path}/lib/{witnesses.SDK_NAME}", f"{rocm_path}/lib/libroctx64.so.4"]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, None),
        ({"ROCM_PATH": "/opt/rocm"}, None),
        (ROCPROFV3, "rocprofv3"),
        (ROCPROF, "rocprof"),
        ({"ROCPROFILER_ROCTX_TRACE": "1"}, "rocprofv2"),
        ({"LD_PRELOAD": "/opt/rocm/lib/librocprof-sys-dl.so.1"}, "rocprof-sys"),
    ],
)
def test_a_tool_is_known_by_the_variables_that_it_sets(monkeypatch, env, expected):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert rocm.Annotator.detect_tool() == expected
