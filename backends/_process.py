"""What our own backends say of this process, and how they hear of its end."""

from __future__ import annotations

import functools
import os
import posix
import sys
import time

from rangesvc._core import Recorder
from rangesvc._util import current_rank, run_name


def identity() -> dict[str, object]:
    return {
        "run": run_name(),
        "host": os.uname().nodename,
        "parent_pid": os.getppid(),
        "epoch_offset_ns": time.time_ns() - time.monotonic_ns(),
    }


def program_name() -> str:
    script = sys.argv[0] if sys.argv else ""
    name = worker_name() or ("python" if script in ("", "-", "-c", "-m") else os.path.basename(script))
    return name[:256]


def title() -> str:
    rank = current_rank()
    return program_name() if rank is None else f"{program_name()} (rank {rank})"


def worker_name() -> str | None:
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing and multiprocessing.parent_process():
        return str(multiprocessing.current_process().name)
    return None


@functools.cache
def hook_exits() -> None:
    """`os._exit` is how multiprocessing's children end, and neither it nor its relatives offer a hook."""
    for function in (posix._exit, posix.execv, posix.execve, posix.abort):
        Recorder.write_before(function)
    takes_descriptors = list(os.supports_fd)  # `execve` is among them, and its hash has changed
    os.supports_fd.clear()
    os.supports_fd.update(takes_descriptors)
