"""Python frames and operators' input shapes, which only advice needs, from a second pass over the file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from rangesvc.trace.model import Thread, Timeline
from rangesvc.trace.readers import read_frames

_INSTALLED = re.compile(r"(site|dist)-packages[/\\]|[/\\]lib[/\\]python3")


@dataclass
class Details:
    #: A hash of each operator's input shapes, by its start and name.
    shapes: dict[tuple[int, str], int] = field(default_factory=dict)
    #: For each thread id: start, end, and frames from the innermost out.
    stacks: dict[str, list[tuple[int, int, list[str]]]] = field(default_factory=dict)

    def source(self, threads: Iterable[Thread], time: int) -> str | None:
        """The innermost frame of the user's own, on the first of the threads that has one."""
        frames = []
        for thread in threads:
            around = [each for each in self.stacks.get(str(thread.tid), ()) if each[0] <= time < each[1]]
            around.reverse()  # a file lists callers first, which settles equal lengths
            around.sort(key=lambda each: each[1] - each[0])
            frames += [frame for _, _, stack in around for frame in stack]
        return min(frames, key=lambda frame: bool(_INSTALLED.search(frame)), default=None)


def read_details(timeline: Timeline, operators: set[tuple[int, str]], start: int, end: int) -> Details:
    """The shapes of `operators`, and the frames that are open at some time from `start` to `end`."""
    details = Details()
    for frame in read_frames(timeline, operators, start, end):
        if frame.inputs is not None:
            details.shapes[frame.start, frame.name] = hash(frame.inputs)
        if own := frame.outside_framework():
            details.stacks.setdefault(frame.tid, []).append((frame.start, frame.end, own))
    return details
