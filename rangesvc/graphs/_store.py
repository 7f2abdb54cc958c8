"""This process's captured graphs, in memory and in the graphs file."""

import gzip
import json
import os
import sys
import threading
from typing import Any, BinaryIO

from rangesvc._util import (
    GRAPHS_FORMAT,
    AtomicFile,
    claim,
    current_rank,
    fill_path,
    raise_if_interruption,
    warn_once,
    with_suffix,
)

_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_NTASKS")
_FOOTER = b"\n]}\n"

_lock = threading.RLock()
_template: str | None = None
_encoded: list[bytes] = []
_compressed: list[bytes] = []  # a gzip member for each of the first graphs
_held: BinaryIO | None = None  # the file last written; its lock tells other processes that the name is taken
_wanted = _path = ""  # the name that was asked for, and the one that was free
_forked = False
_inherited_rank = current_rank()


def add(graph: dict[str, Any]) -> None:
    text = json.dumps(graph, separators=(",", ":")).encode()
    with _lock:
        _encoded.append((b",\n" if _encoded else b"\n") + text)
        _save()


def annotations() -> dict[str, Any]:
    """A copy of the file's document."""
    with _lock:
        text = b"".join([_header(), *_encoded, _FOOTER])
    document: dict[str, Any] = json.loads(text)
    return document


def set_path(template: str | os.PathLike[str] | None) -> None:
    """Name the file, which appears with the first graph. A later change of directory does not move it."""
    global _template
    wanted = None if template is None else os.path.abspath(os.path.expanduser(template))
    with _lock:
        if wanted != _template:
            _template = wanted
            _hold(None)
            _save()


def _header() -> bytes:
    rank = None if _is_child_without_own_rank() else current_rank()  # it may join a job as any rank
    ranked = "" if rank is None else f'"rank":{rank},'
    return f'{{"format":"{GRAPHS_FORMAT}","version":1,{ranked}"graphs":['.encode()


def _has_other_ranks() -> bool:
    rank = current_rank()
    sizes = (os.environ.get(variable, "").strip() for variable in _SIZE_VARIABLES)
    return rank is not None and (rank > 0 or any(size.isdecimal() and int(size) > 1 for size in sizes))


def _is_child_without_own_rank() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = _forked or (multiprocessing is not None and multiprocessing.parent_process() is not None)
    return is_child and current_rank() == _inherited_rank


def _choose_path(template: str) -> str:
    global _wanted, _path
    wanted = fill_path(template)
    if os.path.exists(wanted) and not os.path.isfile(wanted):
        raise OSError("it is not a regular file")
    first = wanted
    if "{pid}" not in template:
        if "{rank}" not in template and _has_other_ranks():
            first = wanted = with_suffix(wanted, f"rank{current_rank()}")
        if _is_child_without_own_rank():
            first = with_suffix(wanted, os.getpid())
    if wanted != _wanted or _held is None:
        _path, fd = claim(wanted, first, create=False)
        _wanted = wanted
        _hold(None if fd is None else open(fd, "ab"))  # noqa: SIM115
    return _path


def _pieces(path: str) -> list[bytes]:
    if not path.endswith(".gz"):
        return [_header(), *_encoded, _FOOTER]
    _compressed.extend(gzip.compress(text, 1) for text in _encoded[len(_compressed) :])
    return [gzip.compress(_header()), *_compressed, gzip.compress(_FOOTER)]


def _hold(file: BinaryIO | None) -> None:
    global _held
    before, _held = _held, file
    if before is not None:
        before.close()


def _replace(path: str, pieces: list[bytes]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with AtomicFile(path, claimed=True) as file:
        file.writelines(pieces)
    _hold(file)


def _save() -> None:
    if _template is None or not _encoded:
        return
    try:
        path = _choose_path(_template)
        _replace(os.path.realpath(path), _pieces(path))
    except (OSError, ValueError) as error:
        raise_if_interruption(error)
        warn_once(
            ("graphs file", _template),
            f"cannot write the graphs file {fill_path(_template)}: {error}; "
            "rangesvc.graphs.annotations() still has the labels",
        )


def _after_fork() -> None:
    global _lock, _forked, _inherited_rank
    _lock, _forked, _inherited_rank = threading.RLock(), True, current_rank()
    _encoded.clear()
    _compressed.clear()
    _hold(None)


os.register_at_fork(after_in_child=_after_fork)
