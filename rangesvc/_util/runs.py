"""Which run a process belongs to. Its processes must agree, though none may have told the others."""

from __future__ import annotations

import functools
import os
import sys

from rangesvc._util.signals import raise_if_interruption

# The runs of the ancestors that have written files. An ancestor may exit before its child asks.
_INHERITED_VARIABLE = "RANGE_OUTPUT_OWNED"
_MOST_INHERITED = 64


class _Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        fields = self._read("stat").rpartition(b")")[2].split()
        self.parent, self.group, self.session, self.terminal = map(int, fields[1:5])
        self.started = int(fields[19])
        self.command = self._read("cmdline")
        self._environment = b"\0" + self._read("environ")

    def _read(self, name: str) -> bytes:
        with open(f"/proc/{self.pid}/{name}", "rb") as file:
            return file.read()

    def began_with(self, variable: str) -> bool:
        return f"\0{variable}=".encode() in self._environment

    def works_for(self, parent: _Process) -> bool:
        if self.command == parent.command or b"from multiprocessing." in self.command:
            return True  # forked or spawned
        if self.began_with("TORCHELASTIC_RUN_ID"):
            return True
        if self.terminal and self.session == parent.session and self.group != parent.group:
            return False  # a command typed into a shell
        return parent.began_with("RANGE_OUTPUT") or parent.began_with("RANGE_GRAPHS")


@functools.cache  # a forked child keeps the answer
def _find_run() -> tuple[str, int | None]:
    """The run's name, and its first process if that is known."""
    environ, host = os.environ, os.uname().nodename
    if manifest := environ.get("RANGE_RUN_MANIFEST"):  # `rangesvc run` makes a new one each time
        return f"{host}:{os.path.basename(manifest)}", None
    if environ.get("SLURM_STEP_NUM_TASKS", "1") != "1" and "SLURM_PTY_PORT" not in environ:
        names = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID")
        return "slurm:" + ".".join(environ.get(name, "0") for name in names), None
    # A worker that has changed its title has overwritten what /proc says of it.
    multiprocessing = sys.modules.get("multiprocessing.process")
    starter = multiprocessing.parent_process() if multiprocessing else None
    first = None
    try:
        first = _Process(os.getpid())
        if starter:
            first = _Process(starter.pid)
        while first.works_for(parent := _Process(first.parent)):
            first = parent
    except (OSError, ValueError, IndexError) as error:  # there is no parent, or it is not ours to read
        raise_if_interruption(error)
    if first is None:
        return f"{host}:{os.urandom(8).hex()}", os.getpid()
    return f"{host}:{first.pid}:{first.started}", first.pid


def run_name() -> str:
    """Safe in JSON and in a list of words."""
    return "".join(c if c.isascii() and (c.isalnum() or c in ":.-") else "_" for c in _find_run()[0])


def leads_run() -> bool:
    return _find_run()[1] == os.getpid()


def is_our_run(name: str) -> bool:
    return name == run_name() or name in os.environ.get(_INHERITED_VARIABLE, "").split()


def tell_descendants() -> None:
    inherited = os.environ.get(_INHERITED_VARIABLE, "").split()
    if run_name() not in inherited:
        os.environ[_INHERITED_VARIABLE] = " ".join([*inherited[-_MOST_INHERITED:], run_name()])
