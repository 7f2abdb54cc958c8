"""Reasons for a missing recording, which both `run` and `doctor` give."""

from __future__ import annotations

import os

from rangesvc._runtime import Settings
from rangesvc._util import current_rank, fill_path
from rangesvc.backends.trace import DEFAULT_OUTPUT


def output_problem(settings: Settings) -> str | None:
    """Say why a recording could not be written, without touching the file."""
    template = settings.output or DEFAULT_OUTPUT
    path = os.path.abspath(os.path.expanduser(fill_path(template)))
    if os.path.isdir(path) or template.endswith(os.sep):
        return f"cannot record to {template}: it is a folder. Name a file in it"
    existing = path
    while not os.path.exists(existing):  # the recorder makes missing folders
        existing = os.path.dirname(existing)
    if existing != path and not os.path.isdir(existing):
        return f"cannot record to {template}: {existing} is not a folder. Choose another path"
    if not os.access(existing, os.W_OK):
        return f"cannot record to {template}: {existing} is not writable. Choose another path"
    return None


def silencers(settings: Settings) -> list[str]:
    """The settings that turn off every range in this process."""
    reasons = []
    if settings.disable:
        reasons.append("RANGE_DISABLE turns every range off. Unset it")
    rank = current_rank() or 0
    if not settings.selects(rank):
        reasons.append(
            f"RANGE_RANKS leaves out this process, whose rank is {rank}. Add the rank, or unset it"
        )
    return reasons


def active_filters() -> list[str]:
    """The variables that hide some ranges, as they were typed."""
    names = ("RANGE_STEPS", "RANGE_RANKS", "RANGE_INCLUDE", "RANGE_EXCLUDE")
    return [f"{name}={os.environ[name]}" for name in names if os.environ.get(name)]
