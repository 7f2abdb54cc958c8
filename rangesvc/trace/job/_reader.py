"""Turns each file of a job into its summary. This is what a worker runs."""

from __future__ import annotations

import codecs
import os
import secrets
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from rangesvc.trace.attribution import Attribution, attribute
from rangesvc.trace.attribution.replays import GraphLabels
from rangesvc.trace.attribution.sources import load_labels, read_whole
from rangesvc.trace.job._files import GraphFiles, own_format, rank_in_name
from rangesvc.trace.job._merge import Part, part_of
from rangesvc.trace.model import Timeline, TraceError
from rangesvc.trace.readers import read
from rangesvc.trace.readers.json import Progress
from rangesvc.trace.summary import Failure, Summary, json_name

_VERSION = 1


@dataclass(frozen=True)
class Reader:
    modules: bool = False
    ops: bool = False
    graphs: GraphFiles = field(default_factory=GraphFiles)
    #: False where the graphs files were only found among the traces.
    needs_graphs: bool = True
    #: How many kernels each range keeps. Only whole lists, for None, add up exactly.
    kernels: int | None = None
    #: What relative paths start from, with a closing slash, for a worker that runs elsewhere.
    folder: str = ""
    #: Keeps a long-lived worker from using the labels that it loaded for an earlier command.
    token: str = field(default_factory=secrets.token_hex)

    def __call__(self, path: str, progress: Progress | None = None) -> Part | Failure:
        located = os.path.join(self.folder, path)
        try:
            if own_format(located) == "summary":
                return Part(read_saved(located), {})
            part = part_of(self.attribute(path, progress), self.kernels)
        except (TraceError, OSError) as error:
            return failure(path, str(error).replace(located, path))
        except MemoryError:
            return failure(path, f"{path}: out of memory; try fewer --jobs")
        return part

    def attribute(self, path: str, progress: Progress | None = None) -> Attribution:
        timeline = read(os.path.join(self.folder, path), progress=progress)
        if self.folder:
            timeline.path = path
        return attribute(timeline, modules=self.modules, ops=self.ops, graphs=self._labels_for(timeline))

    def graphs_path(self, timeline: Timeline) -> str | None:
        return self.graphs.path_for(rank_in_name(timeline.path) if timeline.rank is None else timeline.rank)

    def check_graphs(self) -> None:
        """Refuse a bad file that all ranks share before the long read. Forked workers inherit a good one."""
        if self.needs_graphs and self.graphs.shared and "{rank}" not in self.graphs.shared:
            self._labels(self.graphs.shared)

    def _labels_for(self, timeline: Timeline) -> GraphLabels | None:
        path = self.graphs_path(timeline)
        try:
            return None if path is None else self._labels(path)
        except TraceError as error:
            if self.needs_graphs:
                raise
            timeline.skipped[f"graphs files not used ({json_name(str(error))})"] += 1
            return None

    def _labels(self, path: str) -> GraphLabels:
        located = os.path.join(self.folder, path)
        try:
            return _load_labels_once(located, self.modules, self.ops, self.token)
        except TraceError as error:
            raise TraceError(str(error).replace(located, path)) from None


@lru_cache(maxsize=1)
def _load_labels_once(path: str, modules: bool, ops: bool, _token: str) -> GraphLabels:
    return load_labels(path, modules=modules, ops=ops)


def failure(path: str, error: str) -> Failure:
    return Failure(json_name(path), json_name(error if path in error else f"{path}: {error}"))


class _Header(msgspec.Struct):
    version: object = None


def read_saved(path: str) -> Summary:
    """Load what `rangesvc summary --json` printed."""
    text = read_whole(path).removeprefix(codecs.BOM_UTF8)
    try:
        version = msgspec.json.decode(text, type=_Header).version
        summary = msgspec.json.decode(text, type=Summary) if version == _VERSION else None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise TraceError(f"{path}: a damaged summary: {error}") from None
    if summary is None:
        raise TraceError(
            f"{path}: summary version {version!r}; this rangesvc reads {_VERSION}. "
            "Upgrade it, or summarise the traces again"
        )
    if not _is_consistent(summary):
        raise TraceError(f"{path}: a damaged summary: its ranges, steps and sources do not fit together")
    return summary


def _is_consistent(summary: Summary) -> bool:
    paths: set[tuple[str, ...]] = {()}
    ranks = {source.job_rank for source in summary.sources} or {0}
    for row in summary.ranges:
        for series in (row.by_step, row.by_rank):
            columns = msgspec.structs.astuple(series)
            if any(len(column) != len(columns[0]) for column in columns[:-1]):
                return False
            if len(columns[-1]) not in (0, len(columns[0])):
                return False
        if row.path in paths or row.path[:-1] not in paths or not ranks.issuperset(row.by_rank.rank):
            return False
        if not all(0 <= index < len(summary.steps) for index in row.by_step.index):
            return False
        paths.add(row.path)
    sources = [step.source for step in summary.steps] + [flag.source for flag in summary.warnings]
    return all(0 <= source < len(summary.sources) for source in sources)
