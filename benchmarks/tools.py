"""The profilers, libraries and interpreters that benchmarks run under."""

import functools
import shutil
import subprocess
import sysconfig

from benchmarks.harness import ROOT, Unavailable

TOOLS = ROOT / ".tools"


def _installed(path, name):
    if not path.exists():
        raise Unavailable(f"run `.ci/install {name}`")
    return str(path)


@functools.cache
def compile_library(source):
    """Builds one C file of the repository into a shared library, and returns its path."""
    library = (TOOLS / "bench" / (ROOT / source).name).with_suffix(".so")
    library.parent.mkdir(parents=True, exist_ok=True)
    include = f"-I{sysconfig.get_path('include')}"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", include, ROOT / source, "-o", library], check=True)
    return str(library)


def null_nvtx_tool():
    """Variables that attach an NVTX tool which does nothing."""
    return {"NVTX_INJECTION64_PATH": compile_library("tests/witnesses/nvtx_null.c"), "RANGE_BACKEND": "nvtx"}


def null_itt_tool():
    """Variables that attach an ITT collector which, given no log, keeps nothing."""
    collector = compile_library("tests/witnesses/itt_collector.c")
    return {"INTEL_LIBITTNOTIFY64": collector, "INTEL_ITTNOTIFY_GROUPS": "all", "RANGE_BACKEND": "itt"}


def real_roctx():
    """Variables that send ranges to roctracer's own library."""
    library = _installed(TOOLS / "libroctx64.so.4", "libroctx64")
    return {"RANGE_ROCTX_LIBRARY": library, "RANGE_BACKEND": "rocm"}


def recorder():
    """Variables that record to a file in the working directory."""
    return {"RANGE_BACKEND": "trace", "RANGE_OUTPUT": "recording.json"}


def nsys_command():
    """What goes before a command to run it under Nsight Systems."""
    nsys = shutil.which("nsys") or _installed((TOOLS / "nsys").resolve(), "nsys")
    return [nsys, "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "--output=report"]


def free_threaded_python():
    return _installed(TOOLS / "venv3.14t/bin/python", "3.14t")
