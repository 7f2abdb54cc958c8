"""What a trace's file name says of it."""

import re
from pathlib import Path
from typing import NamedTuple

_RANK = re.compile(r"(?<![Ll]ocal[-_])(?:(?<![A-Za-z])rank|Rank|RANK)[-_.=]?([0-9]{1,9})(?![0-9])")
_TENSORBOARD = re.compile(r"(.+)_([0-9]{1,9})\.[0-9]+\.pt\.trace\.")


class Worker(NamedTuple):
    host: str
    pid: int


def worker_in_name(path: str) -> Worker | None:
    """torch's handler for TensorBoard names its files HOST_PID.TIME.pt.trace.json."""
    found = _TENSORBOARD.match(Path(path).name)
    return Worker(found[1], int(found[2])) if found else None


def rank_in_title(title: str) -> int | None:
    """From a process's name, such as `python (rank 3)`."""
    found = _RANK.search(title.replace(" ", "_"))
    return int(found[1]) if found else None


def rank_in_name(path: str) -> int | None:
    """A folder counts only if its whole name is a rank: `lora_rank8/` holds every rank's trace."""
    file = Path(path)
    folders = (_RANK.fullmatch(folder.name) for folder in file.parents[:2])
    found = _RANK.search(file.name) or next(filter(None, folders), None)
    return int(found[1]) if found else None
