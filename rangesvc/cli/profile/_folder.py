"""The folder of one run. It starts empty, so no earlier trace is mixed in or lost."""

from __future__ import annotations

import os
import shlex
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from rangesvc._profile import LOGS
from rangesvc.cli._messages import UsageError

DEFAULT = "rangesvc-profile"


def choose(option: str | None) -> Path:
    """An absolute path, since the program may move. Nothing is made."""
    if option is None:
        names = (DEFAULT if number == 1 else f"{DEFAULT}-{number}" for number in count(1))
        option = next(name for name in names if not os.path.lexists(name))
    folder = Path(os.path.abspath(os.path.expanduser(option)))
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise UsageError(f"cannot record to {option}: {existing} is not a folder. Choose another -o")
    if existing == folder and any(folder.iterdir()):
        raise _not_empty(folder)
    if not os.access(existing, os.W_OK):
        raise UsageError(f"cannot record to {option}: {existing} is not writable. Choose another -o")
    return folder


def make(folder: Path, is_default: bool) -> Path:
    """Claim the folder, or the next default one if another run has just taken it."""
    try:
        (folder / LOGS).mkdir(parents=True)
    except FileExistsError:
        if not is_default:
            raise _not_empty(folder) from None
        return make(choose(None), is_default)
    return folder


def _not_empty(folder: Path) -> UsageError:
    return UsageError(f"{shown(folder)} is not empty, and runs must not mix. Remove it, or choose another -o")


def tidy(folder: Path, subfolders: list[Path], keep: bool) -> None:
    """After a run that left nothing, the same command can run again."""
    shutil.rmtree(folder / LOGS, ignore_errors=True)
    for path in subfolders if keep else [*subfolders, folder]:
        with suppress(OSError):  # it is not empty
            path.rmdir()


def shown(path: Path) -> str:
    """As the user would type it."""
    is_near = path.is_relative_to(Path.cwd()) and not os.path.relpath(path).startswith("-")
    return shlex.quote(os.path.relpath(path) if is_near else str(path))
