"""The folder of live files: which of them have a living process, and how long the others stay."""

from __future__ import annotations

import fcntl
import os
import stat
import struct
import time

from rangesvc._util.signals import raise_if_interruption

SUFFIX = ".live"
_KEPT_SECONDS = 24 * 3600
_MOST_KEPT_BYTES = 1024 * 2**20
_SECONDS_TO_CREATE = 60
_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def default_folder() -> str:
    """Raises OSError if it exists and is not this user's alone: anyone can make a name in /dev/shm."""
    folder = f"/dev/shm/rangesvc-{os.geteuid()}"
    if os.path.lexists(folder):
        status = os.lstat(folder)
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise OSError(f"{folder} is not this user's own folder; set RANGE_LIVE to another")
    return folder


def hold(fd: int) -> None:
    """The lock lasts as long as a mapping of `fd`. Unlike a pid, it means the same in every container."""
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _WHOLE_FILE)


def is_held(fd: int) -> bool:
    """This only asks, and takes no lock."""
    kind: int = struct.unpack_from("h", fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _WHOLE_FILE))[0]
    return kind != fcntl.F_UNLCK


def process_identity() -> dict[str, str]:
    """Two processes with the same `boot` share a clock, and with the same `pids` their pids too."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return {"boot": file.read().strip(), "pids": os.readlink("/proc/self/ns/pid")}
    except OSError as error:
        raise_if_interruption(error)
        return {"boot": "", "pids": ""}


def sweep(folder: str) -> None:
    """Remove this user's files of dead processes, if they are old or take too much room."""
    dead = []
    for entry in os.scandir(folder):
        if entry.name.startswith("rangesvc.") and entry.name.endswith((SUFFIX, f"{SUFFIX}.new")):
            try:
                if status := _status_if_dead(entry.path):
                    dead.append((status.st_mtime, status.st_size, entry.path))
            except OSError as error:  # another process has swept it
                raise_if_interruption(error)
    system = os.statvfs(folder)
    room = min(_MOST_KEPT_BYTES, system.f_blocks * system.f_frsize // 4)
    for changed, size, path in sorted(dead, reverse=True):
        age = time.time() - changed
        room -= size
        if (room < 0 or age > _KEPT_SECONDS) if path.endswith(SUFFIX) else age > _SECONDS_TO_CREATE:
            remove(path)


def remove(path: str) -> None:
    """It may have gone already, or its folder may no longer be ours to change."""
    try:
        os.unlink(path)
    except OSError as error:
        raise_if_interruption(error)


def _status_if_dead(path: str) -> os.stat_result | None:
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(fd)
        is_ours = stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid()
        return status if is_ours and not is_held(fd) else None
    finally:
        os.close(fd)
