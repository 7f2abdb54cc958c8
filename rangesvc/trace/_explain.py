"""`explain`: the library under `rangesvc explain`."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

from rangesvc.trace.attribution import Attribution
from rangesvc.trace.explain import Explanation
from rangesvc.trace.job import Job, Listener, Paths, ReadOptions, own_format
from rangesvc.trace.summary import TOP_KERNELS, Source, Summary, json_name

if TYPE_CHECKING:
    from typing_extensions import Unpack


def explain(paths: Paths, *, listener: Listener | None = None, **reading: Unpack[ReadOptions]) -> Explanation:
    """Where a step's time goes, and what to try next: what `rangesvc explain --json` prints.

    The keywords are that command's options, which `ReadOptions` lists.
    """
    return summarise_and_explain(paths, reading, TOP_KERNELS, listener or Listener())[1]


def summarise_and_explain(
    paths: Paths, reading: ReadOptions, kernels: int, listener: Listener
) -> tuple[Summary, Explanation]:
    """For the report, which shows both from one reading."""
    from rangesvc.trace.explain import explain_summary  # not at the top: a summary starts without it

    job = Job(paths, reading, listener)
    summary = job.summary(kernels)
    if (step := reading.get("step")) is not None and not summary.steps:
        summary.assumptions.append(f"--step {step} gave no steps.")
    return summary, explain_summary(summary, partial(_reread, job, listener, summary.sources))


def _reread(job: Job, listener: Listener, sources: list[Source], index: int) -> Attribution | None:
    """None for a saved summary's source, and for a pipe or a file that only a cluster's workers can read."""
    name = sources[index].path
    path = {json_name(path): path for path in job.files.traces}.get(name)
    if path is None or not (os.path.isfile(path) or os.path.isdir(path)) or own_format(path) == "summary":
        return None
    process = sum(source.path == name for source in sources[:index])
    with listener.progress("looking into", path) as progress:
        return job.reader.attribute_process(path, process, progress)
