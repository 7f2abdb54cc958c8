"""ROCTX, for AMD's profilers, through ctypes.

There are two libraries with the same functions and no shared state. rocprofv3 and rocprof-sys hear
only the SDK's. roctracer's tools, such as rocprof, hear only libroctx64.
"""

from __future__ import annotations

import os
import sys

from rangesvc._runtime import Activity, ActivityAnnotator
from rangesvc._util import raise_if_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from ctypes import CDLL
    from typing import Any

_SDK_NAMES = ("librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so.0", "librocprofiler-sdk-roctx.so")
_LEGACY_NAMES = ("libroctx64.so.4", "libroctx64.so")
_LEGACY_TOOLS = ("rocprof", "rocprofv2")
_SYMBOLS = {
    "push": "roctxRangePushA",
    "pop": "roctxRangePop",
    "start": "roctxRangeStartA",
    "end": "roctxRangeStop",
    "mark": "roctxMarkA",
}
_ALL_THREADS = 0

_OFF = ("", "0", "false", "no", "off", "f", "n")
_STARTS_PAUSED = os.environ.get("ROCPROF_SELECTED_REGIONS", "").strip().lower() not in _OFF
# By library. Like the tool's own state, this outlasts a backend, and a forked child inherits it.
_is_paused: dict[str, bool] = {}


class RocmAnnotator(ActivityAnnotator):
    """Hands the library's functions to the core, which calls them from C."""

    name = "rocm"

    def __init__(self, library: str | None = None) -> None:
        import ctypes

        roctx = self._roctx = _load(library) if library else _search(self.detect_tool())
        roctx.roctxRangeStartA.restype = ctypes.c_uint64
        roctx.roctxRangeStop.argtypes = [ctypes.c_uint64]
        if _is_sdk(roctx):
            roctx.roctxProfilerPause.argtypes = roctx.roctxProfilerResume.argtypes = [ctypes.c_uint64]
        self.native = {
            method: ctypes.cast(roctx[symbol], ctypes.c_void_p).value or 0
            for method, symbol in _SYMBOLS.items()
        }
        self.libraries = (_file_holding(self.native["push"]),)

    @classmethod
    def detect_tool(cls) -> str | None:
        environ = os.environ
        injected = environ.get("ROCP_TOOL_LIBRARIES", "") + environ.get("LD_PRELOAD", "")
        if "librocprof-sys" in injected:
            return "rocprof-sys"
        if "librocprofiler-sdk" in injected or environ.get("ROCP_TOOL_LIBRARIES"):
            return "rocprofv3"
        if "roctx" in environ.get("ROCTRACER_DOMAIN", "") or "libroctracer_tool" in injected:
            return "rocprof"
        if environ.get("ROCPROFILER_ROCTX_TRACE"):
            return "rocprofv2"
        return None

    def prepare(self, activity: Activity) -> tuple[bytes]:
        return (activity.name.encode(),)

    def _template(self, activity: Activity) -> tuple[()]:
        return ()  # ROCTX takes only the name

    def start(self, name: bytes, /) -> Any:
        return self._roctx.roctxRangeStartA(name)

    def end(self, name: bytes, handle: int, /) -> None:
        self._roctx.roctxRangeStop(handle)

    def mark(self, name: bytes, /) -> None:
        self._roctx.roctxMarkA(name)

    def pause(self) -> None:
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)

    def _set_paused(self, wanted: bool) -> None:
        """rocprofv3 aborts the program if it is paused twice."""
        library = self.libraries[0]
        if _is_sdk(self._roctx) and _is_paused.get(library, _STARTS_PAUSED) != wanted:
            _is_paused[library] = wanted
            (self._roctx.roctxProfilerPause if wanted else self._roctx.roctxProfilerResume)(_ALL_THREADS)


def library_candidates() -> list[str]:
    """The ROCTX libraries in this process and in the usual folders, the SDK's first. Loads nothing."""
    names = _SDK_NAMES + _LEGACY_NAMES
    paths = _loaded_paths(names) + _installed_paths(names)
    return list(dict.fromkeys(map(os.path.realpath, paths)))


def library_needed_instead(path: str, tool: str) -> str | None:
    """The library that `tool` hears, if the one at `path` is of the other kind."""
    wants_sdk = tool not in _LEGACY_TOOLS
    if _is_sdk(_load(path)) == wants_sdk:
        return None
    return _SDK_NAMES[0] if wants_sdk else _LEGACY_NAMES[0]


def _load(path: str) -> CDLL:
    import ctypes

    remedy = f"Set RANGE_ROCTX_LIBRARY to the path of {_SDK_NAMES[0]} or {_LEGACY_NAMES[0]}, or unset it"
    try:
        roctx = ctypes.CDLL(os.path.expanduser(path))
    except OSError as error:
        raise_if_interruption(error)
        raise OSError(f"cannot load the ROCTX library: {error}. {remedy}") from error
    if not _is_roctx(roctx):
        raise OSError(f"{path} is not a ROCTX library: it lacks some of the functions. {remedy}")
    return roctx


def _search(tool: str | None) -> CDLL:
    """Load the library that `tool` hears. With no tool, prefer one that is already in use."""
    import ctypes

    wants_sdk = tool not in _LEGACY_TOOLS
    names = _SDK_NAMES + _LEGACY_NAMES if tool is None else _SDK_NAMES if wants_sdk else _LEGACY_NAMES
    # A handle on a file would bypass the library that the tool has preloaded.
    preloaded = ctypes.CDLL(None)
    if _is_roctx(preloaded) and (tool is None or _is_sdk(preloaded) == wants_sdk):
        return preloaded
    failures = ""
    for path in (*_loaded_paths(names), *_installed_paths(names), *names):  # the loader finds bare names
        try:
            roctx = ctypes.CDLL(path)
        except OSError as error:
            raise_if_interruption(error)
            failures += f" ({error})" if path not in names else ""
            continue
        if _is_roctx(roctx):
            return roctx
    wanted = f"{names[0]}, which {tool} listens to" if tool else f"{_SDK_NAMES[0]} or {_LEGACY_NAMES[0]}"
    package = "rocprofiler-sdk-roctx" if wants_sdk else "roctracer"
    raise OSError(
        f"the rocm backend found no usable ROCTX library: it needs {wanted}{failures}. Install it from "
        f"ROCm (apt install {package}), set ROCM_PATH, or put its path in RANGE_ROCTX_LIBRARY"
    )


def _is_roctx(library: CDLL) -> bool:
    return all(hasattr(library, symbol) for symbol in _SYMBOLS.values())


def _is_sdk(library: CDLL) -> bool:
    return hasattr(library, "roctxProfilerPause")


def _installed_paths(names: tuple[str, ...]) -> list[str]:
    roots = [os.environ.get("ROCM_PATH"), os.environ.get("ROCM_HOME")]
    folders = [f"{root}/lib" for root in roots if root]
    folders += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    folders += [f"{site}/{wheel}/lib" for wheel in ("_rocm_sdk_core", "torch") for site in sys.path if site]
    folders += ["/opt/rocm/lib", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64"]
    return [path for name in names for folder in folders if os.path.isfile(path := f"{folder}/{name}")]


def _loaded_paths(names: tuple[str, ...]) -> list[str]:
    mapped = {path for _, path in _mapped_files()}
    return [path for name in names for path in mapped if os.path.basename(path).startswith(name)]


def _file_holding(address: int) -> str:
    return next((path for addresses, path in _mapped_files() if address in addresses), "")


def _mapped_files() -> Iterator[tuple[range, str]]:
    if not os.path.exists("/proc/self/maps"):
        return
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, *_, path = line.rstrip().split(maxsplit=5)
            if path.startswith(b"/"):
                low, high = span.split(b"-")
                yield range(int(low, 16), int(high, 16)), os.fsdecode(path)


Annotator = RocmAnnotator
