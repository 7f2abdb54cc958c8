"""A new producer takes one file and one line, and nothing above the readers changes."""

import gzip
import json
import sys

import pytest

from rangesvc.cli import main
from rangesvc.trace import readers
from rangesvc.trace.readers import _registry, duplicates
from tests.trace.summaries import launch, span, write

TOY_READER = """
from rangesvc.trace.model import NONE, SliceKind, WorkKind
from rangesvc.trace.readers._builder import Builder
from rangesvc.trace.readers._format import Format
from rangesvc.trace.readers._tidy import tidy
from rangesvc.trace.readers._unpack import open_unpacked


def read(file):
    out = Builder()
    thread, stream = out.threads.number(1, 1), out.stream("process", 0, "stream 0")
    with open_unpacked(file.path) as lines:
        for name, start, end in map(str.split, lines.read().decode().splitlines()[1:]):
            start, end = int(start), int(end)
            out.add_slice(SliceKind.RANGE, name, thread, start, end)
            call = out.calls.append(out.names["toyLaunch"], thread, start, start + 1)
            out.work.append(WorkKind.KERNEL, out.names["gemm"], stream, end, end + 7, call, call, NONE, NONE)
    return tidy(out.timeline(file.name, "toy"))


FORMAT = Format(lambda file: file.head.startswith(b"TOY"), read, suffixes=(".toy",))
"""
TOY_TRACE = b"TOY\nforward 100 130\nforward 200 250\n"


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """A folder with a toy trace and its gzipped twin, once the toy reader is in place."""
    (tmp_path / "toy.py").write_text(TOY_READER)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    monkeypatch.setattr(_registry, "READERS", ["toy", *_registry.READERS])
    folder = tmp_path / "traces"
    folder.mkdir()
    (folder / "run.toy").write_bytes(TOY_TRACE)
    (folder / "run.toy.gz").write_bytes(gzip.compress(TOY_TRACE))
    (folder / "notes.txt").write_text("no trace")
    yield folder
    sys.modules.pop(f"{readers.__name__}.toy", None)


@pytest.mark.parametrize("argument", ["run.toy", "run.toy.gz", "."])
def test_a_new_reader_s_trace_is_summarised_by_name_or_from_its_folder(traces, capsys, argument):
    assert main(["summary", str(traces / argument), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert [source["producer"] for source in summary["sources"]] == ["toy"]
    (row,) = summary["ranges"]
    assert (row["path"], row["cpu_ns"], row["gpu_ns"]) == (["forward"], 80, 14)


def test_content_chooses_the_reader_whatever_the_suffix(traces):
    path = write(traces / "other.toy", span("forward", 0, 10), launch(1, "gemm", 20, 5))
    assert readers.read(path).producer == "kineto"


def test_of_files_with_the_same_events_the_easiest_to_read_is_kept():
    twins = ["a.nsys-rep", "a.sqlite.gz", "a.json.gz", "a.json", "7_kernel_trace.csv", "7_hip_api_trace.csv"]
    assert duplicates([*twins, "b.json.gz"]) == {"a.nsys-rep", "a.json.gz", "7_hip_api_trace.csv"}
