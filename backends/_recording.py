"""Which file a process records to, and how it keeps clear of other processes' files."""

from __future__ import annotations

import functools
import json
import os
import stat
import threading

from rangesvc._core import Recorder
from rangesvc._runtime import count_lost, loss_reporters
from rangesvc._util import (
    RECORDING_FORMAT,
    claim,
    current_rank,
    fill_path,
    raise_if_interruption,
    rank_listeners,
    rank_may_come,
    warn_once,
    with_suffix,
)

from . import _process

_lock = threading.RLock()
_recordings: dict[str, Recording] = {}  # by the real path that was asked for


class Recording:
    """An open file, shared by the backends that name it. Once closed, it can be taken up again."""

    def __init__(self, template: str, path: str, fd: int, zlib: tuple[int, int]) -> None:
        self.template = template
        self.rank = current_rank()
        self.path = path
        self.users: set[object] = set()
        self.resume_at = 0  # where the events end, once it is closed
        self._closed_as: tuple[int, int, int] | None = None
        threads = threading._active  # type: ignore[attr-defined]
        self.recorder = Recorder(fd, _header(), os.fsencode(path), threads, zlib)

    def close(self) -> None:
        self.resume_at = self.recorder.close()
        try:
            self._closed_as = _version(os.stat(self.path))
        except OSError as error:
            raise_if_interruption(error)

    def is_as_left(self, status: os.stat_result) -> bool:
        return _version(status) == self._closed_as

    def state_rank(self) -> None:
        if self.rank != current_rank():
            self.rank = current_rank()
            for name, args in [
                ("rangesvc", {"rank": self.rank}),
                ("process_name", {"name": _process.title()}),
            ]:
                self.recorder.state(f'"{name}"\0"__metadata"\0'.encode() + _to_json(args)[1:-1])

    def rename_for_rank(self) -> None:
        wanted = fill_path(self.template)
        if "{rank}" not in self.template or wanted == self.path or not os.path.isfile(self.path):
            return
        try:
            path, fd = _claim(wanted)
            try:
                if stat.S_ISREG(os.fstat(fd).st_mode):
                    os.replace(self.path, path)
                    self.path = path
                    _add_to_manifest(path)
            finally:
                os.close(fd)
        except OSError as error:
            raise_if_interruption(error)
            warn_once("rename", f"the recording of rank {self.rank} stays in {self.path}: {error}")


def acquire(template: str, user: object) -> Recording:
    template = os.path.abspath(os.path.expanduser(template))
    key = _key(template)
    with _lock:
        recording = _recordings.get(key)
        if recording is None or not recording.users or not os.path.exists(recording.path):
            recording = _recordings[key] = _open(template, recording)
        recording.users.add(user)
        return recording


def release(recording: Recording, user: object) -> None:
    with _lock:
        if user in recording.users:
            recording.users.remove(user)
            if not recording.users:
                recording.close()


def _key(template: str) -> str:
    return os.path.realpath(fill_path(template))


def _follow_rank() -> None:
    with _lock:
        for key, recording in list(_recordings.items()):
            if recording.users:
                recording.state_rank()
                recording.rename_for_rank()
                _recordings[_key(recording.template)] = _recordings.pop(key)


def _claim(wanted: str, first: str | None = None, earlier: Recording | None = None) -> tuple[str, int]:
    if not os.path.lexists(folder := os.path.dirname(wanted)):
        os.makedirs(folder, exist_ok=True)
    return claim(wanted, earlier.path, earlier.is_as_left) if earlier else claim(wanted, first)


def _open(template: str, earlier: Recording | None) -> Recording:
    wanted = first = fill_path(template)
    if "{rank}" in template and "{pid}" not in template and rank_may_come() and _process.worker_name():
        first = with_suffix(wanted, os.getpid())  # the name belongs to whichever worker becomes rank 0
    zlib = _zlib_functions() if wanted.lower().endswith(".gz") else (0, 0)
    try:
        path, fd = _claim(wanted, first, earlier)
        try:
            status = os.fstat(fd)
            resumed = earlier if earlier and earlier.is_as_left(status) else None
            if stat.S_ISREG(status.st_mode):
                os.ftruncate(fd, resumed.resume_at if resumed else 0)
                _add_to_manifest(path)
            recording = Recording(template, path, fd, zlib)
        except BaseException:
            os.close(fd)
            raise
    except OSError as error:
        raise_if_interruption(error)
        remedy = "set RANGE_OUTPUT, or output=, to a file that can be written"
        raise OSError(error.errno, f"cannot record to {wanted}: {error.strerror}; {remedy}") from None
    if resumed:
        recording.rank = resumed.rank
        recording.state_rank()
    _process.hook_exits()
    return recording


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
    about = {
        "format": RECORDING_FORMAT,
        "version": 1,
        "rank": current_rank(),
        **_process.identity(),
    }
    events = [
        {"ph": "M", "pid": os.getpid(), "tid": os.getpid(), "ts": 0, "name": name, "args": args}
        for name, args in [("rangesvc", about), ("process_name", {"name": _process.title()})]
    ]
    return b"[\n" + b",\n".join(map(_to_json, events))


def _to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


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


def _report_lost() -> None:
    if count := Recorder.take_lost():
        count_lost("output", None, count)  # the writer has warned


def _forget_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _recordings.clear()


rank_listeners.append(_follow_rank)
loss_reporters.append(_report_lost)
os.register_at_fork(after_in_child=_forget_in_child)
