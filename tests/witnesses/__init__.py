"""Small native tools that attach to a child process as a profiler would, and log what reaches them."""

import functools
import json
import os
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).parent
SDK_NAME = "librocprofiler-sdk-roctx.so.1"


@functools.cache
def _build_folder():
    return tempfile.TemporaryDirectory(prefix="rangesvc-witnesses-")


@functools.cache
def build(source, file_name=None):
    """Compile `source`.c, once for each process, and return the library's path."""
    library = Path(_build_folder().name) / (file_name or f"lib{source}.so")
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run(
        [*compiler, "-O2", "-shared", "-fPIC", "-o", library, SOURCES / f"{source}.c", "-ldl"], check=True
    )
    return library


@dataclass(frozen=True)
class Call:
    pid: int
    thread: int
    call: str
    domain: str
    name: str
    id: int
    attributes: dict


class Witness:
    """The variables that attach a tool to a child, and what that tool saw."""

    def __init__(self, folder, **env):
        self._log = Path(folder) / "witness.log"
        self.env = {"WITNESS_LOG": self._log, **env}

    def calls(self, *kinds):
        """The logged calls of these kinds, or of all."""
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [call for call in map(_parse, lines) if not kinds or call.call in kinds]

    def names(self, *kinds):
        return [call.name for call in self.calls(*kinds)]

    def paths(self):
        """The path of every pushed range, after checking that each process's calls are balanced."""
        stacks, started, paths = defaultdict(list), set(), []
        for call in self.calls():
            stack = stacks[call.pid, call.thread, call.domain]
            key = (call.pid, call.domain, call.id)
            if call.call == "push":
                stack.append(call.name)
                paths.append("/".join(stack))
            elif call.call == "pop":
                assert stack, f"a pop with no push: {call}"
                stack.pop()
            elif call.call == "start":
                assert key not in started, f"an id is in use twice: {call}"
                started.add(key)
            elif call.call == "end":
                assert key in started, f"an end with no start: {call}"
                started.remove(key)
        assert not any(stacks.values()), f"never popped: {dict(stacks)}"
        assert not started, f"never ended: {started}"
        return paths


def _parse(line):
    pid, thread, call, domain, name, range_id, attributes = line.split("\t")
    domain, name = bytes.fromhex(domain).decode(), bytes.fromhex(name).decode()
    return Call(int(pid), int(thread), call, domain, name, int(range_id), json.loads(attributes))


def _preload(library):
    """Beside whatever is preloaded already."""
    return f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()


def nvtx_tool(folder):
    return Witness(folder, NVTX_INJECTION64_PATH=build("nvtx_log"))


def itt_collector(folder):
    return Witness(folder, INTEL_LIBITTNOTIFY64=build("itt_collector"), INTEL_ITTNOTIFY_GROUPS="all")


def roctx_sdk(folder):
    """The stand-in for the SDK's library, preloaded as rocprofv3 does it."""
    return Witness(folder, LD_PRELOAD=_preload(build("roctx_sdk", SDK_NAME)))


def roctracer(folder, libroctx64):
    """The real libroctx64, with a tracer's callback registered and the variable that rocprof sets."""
    return Witness(
        folder, LD_PRELOAD=_preload(build("roctx_hook")), WITNESS_ROCTX=libroctx64, ROCTRACER_DOMAIN=":roctx"
    )
