"""What a process saw, so that `causal run` can say why a run made no experiment."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from rangesvc._util import raise_if_interruption

#: Names the file to which each process adds a line as it exits.
SEEN_VARIABLE = "RANGE_CAUSAL_SEEN"


@dataclass
class Seen:
    #: Visits to the busiest progress point, and the time from the first visit of any to the last.
    visits: int = 0
    visited_ns: int = 0
    #: A few of the ranges that are not to be tried.
    other_ranges: list[str] = field(default_factory=list)
    has_range_to_try: bool = False
    has_start_end_range: bool = False


def add_seen(path: str, seen: Seen) -> None:
    try:
        with open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps(asdict(seen)) + "\n")
    except OSError as error:  # a process may outlive the command
        raise_if_interruption(error)


def read_seen(path: str) -> Seen | None:
    """That of the process that came closest to an experiment: a launcher sees nothing."""
    try:
        with open(path, encoding="utf-8") as file:
            found = [Seen(**json.loads(line)) for line in file]
    except (OSError, ValueError) as error:
        raise_if_interruption(error)
        return None
    return max(
        found,
        key=lambda seen: (seen.visits, seen.has_range_to_try, seen.has_start_end_range, seen.other_ranges),
        default=None,
    )
