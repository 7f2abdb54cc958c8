"""Warns of work that experiments cannot delay."""

from __future__ import annotations

import resource
from pathlib import Path

from rangesvc._util import raise_if_interruption, warn_once

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/davinci")


def ended_children() -> object:
    """A value that changes whenever a child process has ended and been waited for."""
    return resource.getrusage(resource.RUSAGE_CHILDREN)


def warn_of_what_is_not_covered(ended_before: object, process: Path = Path("/proc/self")) -> None:
    try:
        if ended_children() != ended_before or any(f.read_text() for f in process.glob("task/*/children")):
            warn_once(
                "causal processes",
                "experiments cannot delay other processes, and this one has children: gains are too high or "
                "too low wherever it waits for them. For a DataLoader, try num_workers=0.",
            )
    except OSError as error:  # threads and descriptors come and go
        raise_if_interruption(error)
    try:
        if any(device in (process / "maps").read_text(errors="replace") for device in _GPU_DEVICES):
            warn_once(
                "causal GPU",
                "experiments cannot delay work that is queued on a GPU, so a range that overlaps it shows "
                "a gain that the GPU would not allow. Synchronise at the end of each range.",
            )
    except OSError as error:
        raise_if_interruption(error)


def warn_of_start_end_range() -> None:
    warn_once(
        "causal spans",
        "start/end ranges, and so all ranges in asyncio tasks, hold no thread, so get no experiments.",
    )
