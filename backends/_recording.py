"""Which file a process records to, and how it keeps clear of other processes' files."""

from __future__ import annotations

import functools
import json
import operator
import os
import sys
import threading
import time
from typing import NoReturn

from rangesvc._core import Recorder
from rangesvc._util import RECORDING_FORMAT, claim, current_rank, fill_path, raise_if_interruption, warn_once

# The files of this process and its ancestors, as "device:inode" words. A lock alone would not do:
# a parent can close its recording, or exit, before its child starts one.
_OWNED_VARIABLE = "RANGE_OUTPUT_OWNED"
_OWNED_LIMIT = 64

_lock = threading.RLock()
_recordings: dict[str, Recording] = {}  # by the real path that was asked for


class Recording:
    """An open file, shared by the backends that name it. Once closed, it can be taken up again."""

    def __init__(self, path: str, fd: int, zlib: tuple[int, int]) -> None:
        self.path = path
        self.users: set[object] = set()
        self._resume_at = 0
        self._closed_as: tuple[int, int, int] | None = None
        warning = (
            f"rangesvc: cannot write {path}, so the recording stops here; free space or set RANGE_OUTPUT"
        )
        header = b"" if os.fstat(fd).st_size else _header()
        threads = threading._active  # type: ignore[attr-defined]
        self.recorder = Recorder(fd, header, os.fsencode(warning), threads, zlib)

    def close(self) -> None:
        self._resume_at = self.recorder.close()
        try:
            self._closed_as = _version(os.stat(self.path))
        except OSError as error:
            raise_if_interruption(error)

    def resume_offset(self, status: os.stat_result) -> int | None:
        """Where the events end, if the file is as this recording left it."""
        return self._resume_at if _version(status) == self._closed_as else None


def acquire(template: str, user: object) -> Recording:
    wanted = os.path.abspath(os.path.expanduser(fill_path(os.fspath(template))))
    key = os.path.realpath(wanted)
    with _lock:
        recording = _recordings.get(key)
        if recording is None or not recording.users or not os.path.exists(recording.path):
            recording = _recordings[key] = _open(wanted, recording)
        recording.users.add(user)
        return recording


def release(recording: Recording, user: object) -> None:
    with _lock:
        if user in recording.users:
            recording.users.remove(user)
            if not recording.users:
                recording.close()


def _open(wanted: str, earlier: Recording | None) -> Recording:
    zlib = _zlib_functions() if wanted.lower().endswith(".gz") else (0, 0)
    try:
        if not os.path.lexists(folder := os.path.dirname(wanted)):
            os.makedirs(folder, exist_ok=True)
        path, fd = claim(wanted, earlier.path if earlier else None, functools.partial(_take, earlier))
        assert fd is not None
        try:
            recording = Recording(path, fd, zlib)
        except BaseException:
            os.close(fd)
            raise
    except OSError as error:
        raise_if_interruption(error)
        remedy = "set RANGE_OUTPUT, or output=, to a file that can be written"
        raise OSError(error.errno, f"cannot record to {wanted}: {error.strerror}; {remedy}") from None
    _finish_before_os_exit()
    return recording


def _take(earlier: Recording | None, path: str, fd: int) -> bool:
    """Make the file ready for appending, unless an ancestor of this process wrote it."""
    status = os.fstat(fd)
    identity = f"{status.st_dev}:{status.st_ino}"
    owned = os.environ.get(_OWNED_VARIABLE, "").split()
    resume_at = earlier.resume_offset(status) if earlier else None
    if resume_at is None and status.st_size and identity in owned:
        return False
    os.ftruncate(fd, resume_at or 0)
    if resume_at is None:
        os.environ[_OWNED_VARIABLE] = " ".join([*owned[-_OWNED_LIMIT:], identity])
        _add_to_manifest(path)
    return True


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_size


def _add_to_manifest(path: str) -> None:
    if manifest := os.environ.get("RANGE_RUN_MANIFEST"):
        try:
            with open(manifest, "ab") as file:
                file.write(os.fsencode(path) + b"\0")
        except OSError as error:
            raise_if_interruption(error)
            warn_once("manifest", f"`rangesvc run` will not summarise {path}: {error}")


def _header() -> bytes:
    rank = current_rank()
    about = {
        "format": RECORDING_FORMAT,
        "version": 1,
        "rank": rank,
        "host": os.uname().nodename,
        "epoch_offset_ns": time.time_ns() - time.monotonic_ns(),
    }
    process = _process_name() if rank is None else f"{_process_name()} (rank {rank})"
    events = [
        {"ph": "M", "pid": os.getpid(), "tid": os.getpid(), "ts": 0, "name": name, "args": args}
        for name, args in [("rangesvc", about), ("process_name", {"name": process})]
    ]
    lines = (json.dumps(event, ensure_ascii=False, separators=(",", ":")) for event in events)
    return ("[\n" + ",\n".join(lines)).encode(errors="replace")


def _process_name() -> str:
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing and multiprocessing.parent_process():
        return str(multiprocessing.current_process().name)[:256]
    script = sys.argv[0] if sys.argv else ""
    return "python" if script in ("", "-", "-c", "-m") else os.path.basename(script)[:256]


@functools.cache
def _zlib_functions() -> tuple[int, int]:
    """The addresses of `compress2` and `crc32`, which the writer calls without the GIL."""
    import ctypes
    import zlib

    for name in (getattr(zlib, "__file__", None), "libz.so.1"):
        try:
            library = ctypes.CDLL(name)
            return (
                ctypes.c_void_p.from_buffer(library.compress2).value or 0,
                ctypes.c_void_p.from_buffer(library.crc32).value or 0,
            )
        except (OSError, AttributeError) as error:
            raise_if_interruption(error)
    raise OSError("a .gz recording needs libz.so.1; install zlib, or drop .gz from the name")


@functools.cache
def _finish_before_os_exit() -> None:
    """`os._exit` is how multiprocessing's children end, and it offers no hook."""
    real_exit = os._exit

    @functools.wraps(real_exit)
    def _exit(status: int) -> NoReturn:
        operator.index(status)  # a bad call raises, and the program goes on
        Recorder.close_all()
        real_exit(status)

    _exit.__module__ = "os"  # where pickle finds it
    os._exit = _exit


def _forget_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _recordings.clear()


os.register_at_fork(after_in_child=_forget_in_child)
