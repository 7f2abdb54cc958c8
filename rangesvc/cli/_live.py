"""How the commands that read live files choose their processes."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rangesvc.cli._messages import UsageError, tell
from rangesvc.live import LiveError, LiveFile, find_files, live_folder

_Result = TypeVar("_Result")


def is_pid(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10


def _pid(text: str) -> int:
    if not is_pid(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a process id")
    return int(text)


def add_pids(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pids", nargs="*", type=_pid, metavar="PID", help="these processes (default: all)")


class Processes:
    """The live files of the given processes, or of all. A bad file gets one line, once, and is left out."""

    def __init__(
        self, pids: Iterable[int] = (), folder: Path | None = None, report: Callable[[str], None] = tell
    ) -> None:
        self.folder = folder or live_folder()
        self._report = report
        self._pids = sorted(set(pids))
        self._files: dict[Path, LiveFile] = {}
        self._bad: set[Path] = set()

    def __enter__(self) -> Processes:
        return self

    def __exit__(self, *exc_info: object) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def read(
        self, reader: Callable[[LiveFile], _Result], on_leaving: Callable[[LiveFile], object] | None = None
    ) -> list[_Result]:
        """What `reader` gives for each file that is there now. A file is the same object each time.

        `on_leaving` gets a last look at each one that has gone.
        """
        paths = self._paths()
        for gone in self._files.keys() - paths:
            with self._files.pop(gone) as file:
                if on_leaving:
                    self.read_again([file], on_leaving)
        self._bad.intersection_update(paths)
        for path in paths:
            if path not in self._files and path not in self._bad:
                with self._noting_damage(path):
                    self._files[path] = LiveFile(path)
        return self.read_again([self._files[path] for path in paths if path in self._files], reader)

    def read_again(self, files: Iterable[LiveFile], reader: Callable[[LiveFile], _Result]) -> list[_Result]:
        """As `read`, for files that it has given."""
        results = []
        for file in files:
            if file.path not in self._bad:
                with self._noting_damage(file.path):
                    results.append(reader(file))
        return results

    @contextmanager
    def _noting_damage(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass  # its process has just exited
        except LiveError as error:
            self._bad.add(path)
            self._report(str(error))

    def require(self, reader: Callable[[LiveFile], _Result]) -> list[_Result]:
        """As `read`, but a PID that has no file is an error, and so is having nothing to show."""
        self.check_pids()
        if results := self.read(reader):
            return results
        if self._bad:
            raise UsageError(f"no live file in {self.folder} can be read")
        raise UsageError(self.none_found())

    def is_empty(self) -> bool:
        return not self._paths()

    def check_pids(self) -> None:
        paths = self._paths()
        if unknown := [str(pid) for pid in self._pids if not any(_is_of(path, pid) for path in paths)]:
            raise UsageError(self.none_found(f"no live file of process {', '.join(unknown)}"))

    def none_found(self, lack: str = "no live process") -> str:
        return (
            f"{lack} in {self.folder}. Start the program with RANGE_LIVE=1, or give both the same "
            "RANGE_LIVE folder. A process shows from its first range until it exits"
        )

    def _paths(self) -> list[Path]:
        paths = find_files(self.folder)
        return [path for path in paths if not self._pids or any(_is_of(path, pid) for pid in self._pids)]


def _is_of(path: Path, pid: int) -> bool:
    """By its name, so that another process's damaged file goes unmentioned."""
    return path.name.startswith(f"rangesvc.{pid}.")
