"""Live files for tests: this process's, or a child's."""

import contextlib
import os
import subprocess
import sys
import textwrap

import rangesvc
from rangesvc.live import LiveFile, find_files


@contextlib.contextmanager
def writing(folder):
    """Gives this process a small live file."""
    rangesvc.configure(backend="live", live=folder, live_mb=1)
    try:
        (path,) = find_files(folder)
        with LiveFile(path) as file:
            yield file
    finally:
        rangesvc.configure(backend=None, live=None, live_mb=None)


@contextlib.contextmanager
def running(folder, program, **variables):
    """Gives a child that runs `program`, and its file, once it has printed a line."""
    environment = {**os.environ, "RANGE_LIVE": str(folder), "RANGE_LIVE_MB": "1", **variables}
    command = [sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            (path,) = folder.glob(f"rangesvc.{child.pid}.*.live")
            with LiveFile(path) as file:
                yield child, file
        finally:
            child.kill()
