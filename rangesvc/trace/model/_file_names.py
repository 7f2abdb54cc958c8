"""What a trace's file name says of it."""

import re
from pathlib import Path

_RANK = re.compile(r"(?<![Ll]ocal[-_])(?:(?<![A-Za-z])rank|Rank|RANK)[-_.=]?([0-9]{1,9})(?![0-9])")


def rank_in_name(path: str) -> int | None:
    """A folder counts only if its whole name is a rank: `lora_rank8/` holds every rank's trace."""
    file = Path(path)
    folders = (_RANK.fullmatch(folder.name) for folder in file.parents[:2])
    found = _RANK.search(file.name) or next(filter(None, folders), None)
    return int(found[1]) if found else None
