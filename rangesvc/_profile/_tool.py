"""What the follower asks of a tool."""

from __future__ import annotations

import sys

from rangesvc._profile._log import Log


class Tool:
    """As it stands this serves rocprofv3, which the rocm backend resumes and pauses."""

    #: The backend through which the tool hears ranges.
    backend = "rocm"
    #: Whether this is torch's profiler, of which a process can run only one.
    is_torchs = False
    #: Whether the program started a profiler of its own at a moment when this one could not stop.
    is_spoilt = False

    def __init__(self, folder: str, log: Log) -> None:
        self._folder = folder
        self._log = log

    def warm_up(self) -> None:
        """Called a step early. A tool starts slowly, which would pass for a rank's being late."""

    def start(self) -> None:
        """The window's first step is about to begin."""

    def after_step(self, number: int) -> None:
        """One of the window's steps has just ended."""

    def can_stop(self) -> bool:
        """If not, it is asked again at the next edge of a step."""
        return not is_capturing_graph()

    def before_exit(self) -> None:
        """The process is ending, and `stop` comes next whatever `can_stop` would say."""

    def stop(self) -> None:
        """Follows `warm_up`, whether or not `start` did."""


def is_capturing_graph() -> bool:
    """A profiler waits for the GPU as it stops, and that would ruin a capture."""
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())
