"""Which profiler to use, and its flags."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rangesvc._profile import NSYS_TRIGGER
from rangesvc.cli._messages import UsageError

NAMES = ("torch", "nsys", "rocprofv3")


@dataclass(frozen=True)
class _Vendor:
    name: str
    #: The driver makes one of these. WSL has no `nvidiactl`.
    signs: tuple[str, ...]
    #: Variables that name the toolkit's folder, and its usual place. Its `bin` is often not on PATH.
    root_variables: tuple[str, ...]
    usual_root: str
    package: str


_VENDORS = {
    "nsys": _Vendor(
        "NVIDIA",
        ("/dev/nvidiactl", "/usr/lib/wsl/lib/nvidia-smi"),
        ("CUDA_HOME", "CUDA_PATH"),
        "/usr/local/cuda",
        "Nsight Systems",
    ),
    "rocprofv3": _Vendor("AMD", ("/dev/kfd",), ("ROCM_PATH", "ROCM_HOME"), "/opt/rocm", "ROCm 7 or later"),
}


@dataclass(frozen=True)
class Tool:
    name: str
    program: str = ""
    #: Why `auto` picked it, as the end of a sentence.
    reason: str = ""

    @property
    def title(self) -> str:
        return "torch.profiler" if self.name == "torch" else self.name

    def subfolders(self, folder: Path) -> list[Path]:
        """Where the tool itself writes."""
        return [] if self.name == "torch" else [folder / self.name]

    def prefix(self, folder: Path) -> list[str]:
        """The words before the program's command."""
        if self.name == "nsys":
            return [self.program, *_nsys_flags(folder / self.name)]
        if self.name == "rocprofv3":
            return [self.program, *_rocprofv3_flags(folder / self.name)]
        return []

    def send_signal(self, child: subprocess.Popen[bytes], number: int) -> None:
        """nsys passes on SIGINT and SIGTERM. It dies of any other, such as a scheduler's warning."""
        is_fatal = self.name == "nsys" and number not in (signal.SIGINT, signal.SIGTERM)
        if not is_fatal:
            child.send_signal(number)
        elif program := _program_under(child.pid):
            with suppress(ProcessLookupError):
                os.kill(program, number)


def _program_under(nsys: int) -> int | None:
    """nsys starts a launcher, which starts the program as the leader of a process group."""
    parents, leaders = {}, []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):  # it has gone
            pid = int(stat.parent.name)
            parents[pid], group = map(int, stat.read_bytes().rpartition(b")")[2].split()[1:3])
            if group == pid:
                leaders.append(pid)
    return next((pid for pid in leaders if parents.get(parents[pid]) == nsys), None)


def _nsys_flags(folder: Path) -> list[str]:
    return [
        "profile",
        "--trace=cuda,nvtx",
        "--sample=none",
        "--cpuctxsw=none",
        "--cuda-graph-trace=node",  # by default a replay shows no kernels
        "--capture-range=nvtx",
        f"--nvtx-capture={NSYS_TRIGGER}",
        "--capture-range-end=repeat",  # by default the program is killed; and a window can come again
        "--wait=primary",
        "--kill=none",
        f"--output={str(folder).replace('%', '%%')}/all",
    ]


def _rocprofv3_flags(folder: Path) -> list[str]:
    if "%" in str(folder) or "{" in str(folder):
        raise UsageError(
            f"rocprofv3 would take the % or {{ in {folder.parent} for a pattern. Choose another -o"
        )
    return [
        "--marker-trace",
        "--hip-runtime-trace",  # without the launches, no kernel has a range
        "--kernel-trace",
        "--memory-copy-trace",
        "--selected-regions",
        "--output-format=rocpd",
        f"--output-directory={folder}",
        "--output-file=%pid%",
        "--",
    ]


def choose(wanted: str) -> Tool:
    if wanted == "torch":
        return Tool("torch")
    if wanted == "auto":
        return _automatic()
    if program := _find(wanted):
        return Tool(wanted, program)
    raise UsageError(f"{wanted} is not on PATH. Install {_VENDORS[wanted].package}, or use --tool torch")


def _automatic() -> Tool:
    present = [name for name, vendor in _VENDORS.items() if any(map(os.path.exists, vendor.signs))]
    if not present:
        return Tool("torch", reason=", since there is no NVIDIA or AMD GPU")
    name = present[0]  # beside an NVIDIA card, AMD's driver most likely serves the processor's own graphics
    gpu = f"an {_VENDORS[name].name} GPU"
    if program := _find(name):
        return Tool(name, program, f", since there is {gpu}")
    return Tool("torch", reason=f", since there is {gpu} but no {name}")


def _find(name: str) -> str | None:
    vendor = _VENDORS[name]
    roots = [*filter(None, map(os.environ.get, vendor.root_variables)), vendor.usual_root]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(f"{root}/bin" for root in roots))
