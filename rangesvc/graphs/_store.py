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
    has_learnt_rank,
    job_size,
    leads_run,
    raise_if_interruption,
    rank_listeners,
    run_name,
    warn_once,
    with_suffix,
)

_FOOTER = b"\n]}\n"

_lock = threading.RLock()
_template: str | None = None
_encoded: list[bytes] = []
_compressed: list[bytes] = []  # a gzip member for each of the first graphs
_held: BinaryIO | None = None  # the file last written; its lock tells other processes that the name is taken
_wanted = _path = ""  # the name that was asked for, and the one that was free
_written: os.stat_result | None = None  # of the file last written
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
    # A run's first process outlives the others, so its lock is enough to keep them off its file.
    run = "" if leads_run() else f'"run":"{run_name()}",'
    return f'{{"format":"{GRAPHS_FORMAT}","version":1,{ranked}{run}"graphs":['.encode()


def _has_other_ranks() -> bool:
    rank = current_rank()
    return rank is not None and (rank > 0 or (job_size() or 0) > 1)


def _is_child_without_own_rank() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = _forked or (multiprocessing is not None and multiprocessing.parent_process() is not None)
    return is_child and not has_learnt_rank() and current_rank() == _inherited_rank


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
        os.makedirs(os.path.dirname(wanted), exist_ok=True)
        _path, fd = claim(
            wanted, first, lambda status: _written is not None and os.path.samestat(status, _written)
        )
        _wanted = wanted
        _hold(open(fd, "ab"))  # noqa: SIM115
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
    global _written
    with AtomicFile(path, claimed=True) as file:
        file.writelines(pieces)
    _written = os.fstat(file.fileno())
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


def _follow_rank() -> None:
    """Graphs that were captured before the process had its rank move to that rank's file."""
    with _lock:
        before, written = _path, _written
        _save()
        if written is not None and written is not _written and before != _path:
            try:
                os.unlink(before)
            except OSError as error:
                raise_if_interruption(error)


def _after_fork() -> None:
    global _lock, _forked, _inherited_rank, _written
    _written = None
    _lock, _forked, _inherited_rank = threading.RLock(), True, current_rank()
    _encoded.clear()
    _compressed.clear()
    _hold(None)


rank_listeners.append(_follow_rank)
os.register_at_fork(after_in_child=_after_fork)
