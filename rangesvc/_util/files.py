"""Writing a file whole, and keeping clear of the files of other processes."""

from __future__ import annotations

import os
import re
import stat

from rangesvc._util import runs
from rangesvc._util.signals import raise_if_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import BinaryIO

_HEAD_BYTES = 4096
_GZIP_WINDOW = 31
_RUN = re.compile(rb'"format":"rangesvc\.[^{}]*?"run":"([^"]+)"')


class AtomicFile:
    """A draft that takes the place of `path` if its `with` block ends well, and is removed if not.

    With `claimed`, the file stays open, and `claim` passes it over until the caller closes it.
    """

    def __init__(self, path: str | os.PathLike[str], claimed: bool = False) -> None:
        self._target = os.path.realpath(path)
        # `tempfile` would make a file that only its owner can read.
        self._draft = os.path.join(os.path.dirname(self._target), f".rangesvc-{os.urandom(6).hex()}.partial")
        self._claimed = claimed

    def __enter__(self) -> BinaryIO:
        self._file = open(self._draft, "xb")
        return self._file

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        is_placed = False
        try:
            if kind is None:
                if self._claimed:
                    self._file.flush()
                    _lock(self._file.fileno())
                else:
                    self._file.close()  # a full disk may show only now
                os.replace(self._draft, self._target)
                is_placed = True
        finally:
            if not is_placed:
                os.unlink(self._draft)
                self._file.close()


def with_suffix(path: str, suffix: object) -> str:
    """`a.json.gz` becomes `a.SUFFIX.json.gz`."""
    stem = os.path.splitext(path[:-3] if path.lower().endswith(".gz") else path)[0]
    return f"{stem}.{suffix}{path[len(stem) :]}"


def claim(
    wanted: str, first: str | None = None, is_mine: Callable[[os.stat_result], bool] = lambda status: False
) -> tuple[str, int]:
    """Find a file that this process may replace: `first` or `wanted`, or else `wanted` with our pid.

    A file is passed over if a live process holds it, or if it names our run and `is_mine` does not accept it.
    Return the path, and a descriptor for appending, which holds the claim until it is closed.
    """
    names = _names(wanted, first or wanted)
    while True:
        path = next(names)
        # O_NONBLOCK: a pipe that nobody reads must not hang the program.
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666)
        try:
            os.set_blocking(fd, True)
            if not stat.S_ISREG(os.fstat(fd).st_mode) or _take(path, fd, is_mine):
                return path, fd
        except BaseException:
            os.close(fd)
            raise
        os.close(fd)


def _take(path: str, fd: int, is_mine: Callable[[os.stat_result], bool]) -> bool:
    try:
        if not _lock(fd) or not os.path.samestat(status := os.stat(path), os.fstat(fd)):
            return False
    except FileNotFoundError:  # its holder has just renamed it
        return False
    run = _run_that_wrote(path)
    if run and runs.is_our_run(run) and not is_mine(status):
        return False
    runs.tell_descendants()
    return True


def _run_that_wrote(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
        if head.startswith(b"\x1f\x8b"):
            import zlib

            head = zlib.decompressobj(_GZIP_WINDOW).decompress(head, _HEAD_BYTES)
    except Exception as error:  # what cannot be read is not one of ours
        raise_if_interruption(error)
        return None
    run = _RUN.search(head)
    return run[1].decode("latin-1") if run else None


def _names(wanted: str, first: str) -> Iterator[str]:
    yield first
    yield with_suffix(wanted, os.getpid())
    number = 2
    while True:  # hosts that share a folder can share a pid
        yield with_suffix(wanted, f"{os.getpid()}-{number}")
        number += 1


def _lock(fd: int) -> bool:
    import fcntl

    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        raise_if_interruption(error)
        return not isinstance(error, BlockingIOError)  # some cluster file systems have no locks
    return True
