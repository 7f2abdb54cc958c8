"""Finds the collectives among a trace's GPU work."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.model import Timeline
from rangesvc.waits import is_communication


def communicating(timeline: Timeline) -> NDArray[np.bool_]:
    """Which of the GPU work is communication."""
    used = np.flatnonzero(np.bincount(timeline.work.name))
    by_name = np.zeros(len(timeline.names), dtype=bool)
    by_name[used] = [is_communication(timeline.names[at], timeline.communication) for at in used.tolist()]
    return by_name[timeline.work.name]
