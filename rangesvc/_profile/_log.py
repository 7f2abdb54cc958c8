"""What one process has done so far, in a file that is right even if the process is killed."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field

#: The subfolder with the logs, and with traces that are not yet whole. Readers of traces pass it over.
LOGS = ".processes"
_SUFFIX = ".log"
_PADDED_BYTES = 512


@dataclass
class Log:
    start: int
    stop: int | None
    host: str = field(default_factory=lambda: os.uname().nodename)
    pid: int = field(default_factory=os.getpid)
    rank: int | None = None
    #: How many steps have ended. The count stops when the recording does.
    steps: int = 0
    is_recording: bool = False
    #: Whether it will record no more.
    is_over: bool = False
    #: How many whole steps the tool has been given.
    recorded: int = 0
    #: The step in which, or before which, the program last started a profiler of its own.
    own_profiler_at: int | None = None
    #: Whether that profiler cost us some of the window.
    gave_way: bool = False
    problem: str | None = None
    #: The file that holds its trace, once there is one.
    trace: str | None = None

    def path(self, folder: str, suffix: str = _SUFFIX) -> str:
        return os.path.join(folder, LOGS, f"{self.host}.{self.pid}{suffix}")

    def write(self, folder: str) -> None:
        """One write over the last, since this runs between the steps that are measured."""
        file = os.open(self.path(folder), os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(file, json.dumps(vars(self)).encode().ljust(max(_PADDED_BYTES, os.fstat(file).st_size)))
        finally:
            os.close(file)


def read_logs(folder: str) -> list[Log]:
    """In order of rank."""
    logs = []
    with os.scandir(os.path.join(folder, LOGS)) as entries:
        paths = [entry.path for entry in entries if entry.name.endswith(_SUFFIX)]
    for path in paths:
        with open(path, "rb") as file, suppress(ValueError):  # its process has only just made it
            logs.append(Log(**json.load(file)))
    return sorted(logs, key=lambda log: (log.rank or 0, log.host, log.pid))
