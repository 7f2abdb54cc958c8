"""Tells a slow host from a busy machine, whose scheduler keeps any process waiting now and then."""

from __future__ import annotations

import numpy as np

from rangesvc.trace.job.stragglers._accounts import Accounts
from rangesvc.trace.job.stragglers._lateness import Late, Pattern, settled
from rangesvc.waits import Path

#: A few time slices. Such delays can fall on one rank for many steps, so standard errors do not cover them.
_LONGEST_NS = 10_000_000


def could_be_scheduler(accounts: Accounts, late: Late, ns: float, path: Path | None) -> bool:
    """Whether a delay on the host is short, and the rest of the rank's step varies by half as much."""
    if accounts.has_gpu or ns >= _LONGEST_NS:
        return False
    rest = accounts.periods[late.row].copy()
    if path is not None:
        for account in accounts.off_gpu():
            if account.path == path or (path and account.path[: len(path)] == path):
                rest -= account.times[late.row]
    tail = 0.25 if late.pattern == Pattern.STEADY else 0.1
    low, high = np.quantile(rest[settled(len(rest))], [tail, 1 - tail])
    return bool(ns < 2 * (high - low))
