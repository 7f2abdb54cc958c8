"""Writing a file whole, and keeping clear of the files of other processes."""

from __future__ import annotations

import os
import stat

from rangesvc._util.signals import raise_if_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import BinaryIO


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
    wanted: str,
    first: str | None = None,
    take: Callable[[str, int], bool] = lambda path, fd: True,
    create: bool = True,
) -> tuple[str, int | None]:
    """Find a file that no other process has claimed: `first` or `wanted`, or else `wanted` with our pid.

    `take(path, fd)` may turn a regular file down. Return the path, and a descriptor for appending, which
    holds the claim until it is closed. Without `create`, a file that does not exist yet has none.
    """
    names = _names(wanted, first or wanted)
    while True:
        path = next(names)
        if not create and not os.path.exists(path):
            return path, None
        # O_NONBLOCK: a pipe that nobody reads must not hang the program.
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666)
        try:
            os.set_blocking(fd, True)
            if not stat.S_ISREG(os.fstat(fd).st_mode) or (_lock(fd) and take(path, fd)):
                return path, fd
        except BaseException:
            os.close(fd)
            raise
        os.close(fd)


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
