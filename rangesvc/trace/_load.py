"""`load`: one trace, read once and kept in memory."""

from __future__ import annotations

import os
from dataclasses import replace

from rangesvc.trace.attribution.sources import LabelSource
from rangesvc.trace.job import Listener, ViewTotal, checked, reader_for
from rangesvc.trace.model import Timeline
from rangesvc.trace.readers import brought_up_to_date, read
from rangesvc.trace.summary import TOP_KERNELS, Summary


class Trace:
    """A trace that `load` has read."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def __setstate__(self, state: dict[str, Timeline]) -> None:
        self._timeline = brought_up_to_date(state["_timeline"])

    def summary(
        self,
        modules: bool = False,
        ops: bool = False,
        *,
        graphs: LabelSource | None = None,
        kernels: int = TOP_KERNELS,
        step: str | None = None,
    ) -> Summary:
        """What `rangesvc summary --json` prints. The arguments are that command's options."""
        options = checked({"modules": modules, "ops": ops, "graphs": graphs, "step": step})
        reader = replace(reader_for(options), kernels=kernels)
        total = ViewTotal(reader, Listener())
        for part in reader.parts_of(self._timeline):
            total.add(part)
        return total.finish(kernels)


def load(path: str | os.PathLike[str]) -> Trace:
    """Read a trace in any format that `rangesvc summary` takes, or raise `TraceError`."""
    return Trace(read(os.fspath(path)))
