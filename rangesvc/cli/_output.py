"""Writes a command's output file whole or not at all, and never over its input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from isal import igzip

from rangesvc._util import AtomicFile
from rangesvc.cli._messages import UsageError


def is_gzip_name(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def check_output(trace: Path, output: Path) -> None:
    if not output.exists() or not trace.exists():
        return
    inputs = trace.rglob("*.csv") if trace.is_dir() else [trace]
    if any(map(output.samefile, inputs)):
        raise UsageError(f"{output}: this is the input, which is never replaced; name another file with -o")
    if not output.is_file():
        raise UsageError(f"{output}: not a regular file; name a file with -o")


@contextmanager
def atomic_writer(output: Path) -> Iterator[Callable[[bytes], object]]:
    with AtomicFile(output) as file:
        if is_gzip_name(output):
            with igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:  # type: ignore[no-untyped-call]
                yield packed.write
        else:
            yield file.write
