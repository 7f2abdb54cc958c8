"""What a budget takes for granted about one trace."""

from __future__ import annotations

import numpy as np

from rangesvc.trace.attribution import Attribution
from rangesvc.trace.model import NONE, SliceKind


def budget_assumptions(attribution: Attribution) -> list[str]:
    timeline, assumed = attribution.timeline, []
    if (timeline.slices.kind[attribution.steps] == SliceKind.LOOP).any():
        assumed.append(
            "No steps are marked, so a step runs from the end of one optimizer step to the end of the next."
        )
    streams = np.unique(timeline.work.stream).tolist()
    if len({timeline.streams[stream].device for stream in streams if stream != NONE} - {None}) > 1:
        assumed.append(
            "A process's several GPUs count as one in the budget, which is idle only when they all are."
        )
    return assumed
