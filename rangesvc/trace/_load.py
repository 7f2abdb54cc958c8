"""`load`: one trace, read once and kept in memory."""

from __future__ import annotations

import os

from rangesvc.trace.attribution import attribute
from rangesvc.trace.attribution.sources import LabelSource, load_labels
from rangesvc.trace.model import Timeline
from rangesvc.trace.readers import read
from rangesvc.trace.summary import TOP_KERNELS, Summary, build_summary


class Trace:
    """A trace that `load` has read."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def summary(
        self,
        modules: bool = False,
        ops: bool = False,
        *,
        graphs: LabelSource | None = None,
        kernels: int = TOP_KERNELS,
    ) -> Summary:
        """What `rangesvc summary --json` prints. The arguments are that command's options."""
        labels = None if graphs is None else load_labels(graphs, modules=modules, ops=ops)
        return build_summary(attribute(self._timeline, modules=modules, ops=ops, graphs=labels), kernels)


def load(path: str | os.PathLike[str]) -> Trace:
    """Read a trace in any format that `rangesvc summary` takes, or raise `TraceError`."""
    return Trace(read(os.fspath(path)))
