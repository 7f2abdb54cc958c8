"""`explain`: the library under `rangesvc explain`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rangesvc.trace.explain import Explanation, explain_summary
from rangesvc.trace.job import Job, Listener, Paths, ReadOptions
from rangesvc.trace.summary import TOP_KERNELS

if TYPE_CHECKING:
    from typing_extensions import Unpack


def explain(paths: Paths, *, listener: Listener | None = None, **reading: Unpack[ReadOptions]) -> Explanation:
    """Where a step's time goes, and what to try next: what `rangesvc explain --json` prints.

    The keywords are that command's options, which `ReadOptions` lists.
    """
    return explain_summary(Job(paths, reading, listener or Listener()).summary(TOP_KERNELS))
