"""Adds up a job's parts in the view that was asked for, and says which globs fit nothing."""

from __future__ import annotations

from copy import deepcopy

from rangesvc.trace.job._listener import Listener
from rangesvc.trace.job._merge import Part, Total
from rangesvc.trace.job._options import ReadOptions, view_of
from rangesvc.trace.job._reader import Reader
from rangesvc.trace.summary import Instance, Overview, Summary
from rangesvc.trace.views import join_overviews, slowest_of


class ViewTotal:
    def __init__(self, reader: Reader, listener: Listener) -> None:
        self._reader, self._listener = reader, listener
        self._total = Total()
        self._overviews: list[Overview | None] = []
        self._instances: list[Instance] = []
        self._globs_used: set[str] = set()
        self._has_saved = False
        self._all_lack_modules = True

    def add(self, part: Part) -> None:
        self._total.add(part)
        self._overviews.append(part.summary.overview)
        self._globs_used |= part.globs_used
        self._has_saved |= part.is_saved
        self._all_lack_modules &= part.lacks_modules
        if self._reader.slowest:
            self._instances = slowest_of(self._instances + part.summary.slowest, self._reader.slowest)

    def finish(self, kernels: int) -> Summary:
        by = self._reader.options.get("by")
        summary = self._total.finish_flat(kernels, by) if by else self._total.finish(kernels)
        summary.overview, summary.slowest = join_overviews(self._overviews), self._instances
        self._note_unused_options(summary)
        return summary

    def _note_unused_options(self, summary: Summary) -> None:
        options, slowest, note = self._reader.options, self._reader.slowest, self._listener.note
        for glob, _ in view_of(options).rules:
            if glob not in self._globs_used:
                note(f"--rename {glob}: no range has such a name")
        for glob in options.get("communication") or ():
            if glob in self._globs_used:
                continue
            if self._has_saved:
                note(f"--communication {glob}: no range has such a name. For a kernel, give the trace")
            else:
                note(f"--communication {glob}: no kernel or range has such a name")
        if (step := options.get("step")) is not None:
            if self._has_saved:
                note(f"--step {step}: a saved summary keeps the steps that it was saved with")
            elif not summary.steps:
                note(f"--step {step}: no range has such a name, so there are no steps")
        if self._all_lack_modules:
            note(
                "--by class: no range is a module's. Record with `rangesvc run --modules`, "
                "or give torch.profiler with_stack=True"
            )
        if slowest and slowest.of is not None and not summary.slowest:
            note(f"--of {slowest.of}: no whole range has such a name")


def as_if_saved(
    summary: Summary, name: str, options: ReadOptions, kernels: int, listener: Listener
) -> Summary:
    """What a job would give if the summary were saved, and read again with these options."""
    reader = Reader(options)
    total = ViewTotal(reader, listener)
    total.add(reader.saved_part(deepcopy(summary), name))
    return total.finish(kernels)
