"""`summarise`: the library under `rangesvc summary`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rangesvc.trace.job import Job, Listener, Paths, ReadOptions, arrange, whole_number
from rangesvc.trace.summary import TOP_KERNELS, Range, Summary

if TYPE_CHECKING:
    from typing_extensions import Unpack

ORDERS: dict[str, Callable[[Range], int | str] | None] = {
    "start": None,
    "name": lambda row: row.path[-1],
    "count": lambda row: -row.count,
    "cpu": lambda row: -row.cpu_ns,
    "cpu-self": lambda row: -row.cpu_self_ns,
    "gpu": lambda row: -row.gpu_ns,
    "gpu-self": lambda row: -row.gpu_self_ns,
    "busy": lambda row: -row.gpu_busy_ns,
}


def summarise(
    paths: Paths,
    *,
    kernels: int | str = TOP_KERNELS,
    depth: int | str | None = None,
    sort: str = "start",
    by_step: bool = False,
    percentiles: bool = False,
    breakdown: bool = False,
    listener: Listener | None = None,
    **reading: Unpack[ReadOptions],
) -> Summary:
    """The CPU and GPU time of every range: what `rangesvc summary --json` prints.

    The keywords are that command's options, and `ReadOptions` lists the rest of them. As with `--json`,
    the result holds each step, the percentiles and the breakdown whether they are asked for or not.
    """
    kernels = whole_number("kernels", kernels, least=0)
    depth = None if depth is None else whole_number("depth", depth, least=1)
    if sort not in ORDERS:
        raise ValueError(f"sort must be one of {', '.join(ORDERS)}, not {sort!r}")
    summary = Job(paths, reading, listener or Listener()).summary(kernels)
    summary.ranges = arrange(summary.ranges, ORDERS[sort], depth)
    return summary
