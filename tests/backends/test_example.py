"""One program, unchanged, looks the same in three real tools. The manual's own backend works too."""

import re
from collections import Counter
from pathlib import Path

import pytest

from tests import perfetto, witnesses
from tests.witnesses import nsight

ROOT = Path(__file__).resolve().parents[2]
TRAIN = (ROOT / "examples" / "train.py").read_text()
STEPS = 30
EACH_STEP = ["fetch", "forward", "forward/hidden", "forward/softmax", "loss", "backward", "optimizer"]
NESTED = {"load": STEPS, "step": STEPS} | {f"step/{path}": STEPS for path in EACH_STEP}
KEYED = {"queued": STEPS, "checkpoint": 2}
MARKS = ["double start: checkpoint", "double end: checkpoint"]


def test_the_example_learns(run_python):
    result = run_python(TRAIN)
    first, last = map(float, re.findall(r"\d+\.\d+", result.stdout))
    assert last < first / 10
    assert result.stderr == ""


def test_the_example_in_nsight_systems(run_python, nsys, tmp_path):
    run_python(TRAIN, prefix=nsight.command(nsys, env={"RANGE_BACKEND": "nvtx"}))
    keyed, marks = nsight.events(tmp_path, nsight.STARTED), nsight.events(tmp_path, nsight.MARK)
    assert Counter(nsight.paths(tmp_path)) == NESTED
    assert Counter(event["name"] for event in keyed) == KEYED
    assert [mark["name"] for mark in marks] == MARKS
    assert {mark["color"] & 0xFFFFFF for mark in marks} == {0xFF0000}
    crossing = [event for event in keyed if event["endGlobalTid"] not in (None, event["globalTid"])]
    assert [event["name"] for event in crossing] == ["queued"] * STEPS


def test_the_example_through_libroctx64(run_python, libroctx64, tmp_path):
    tool = witnesses.roctracer(tmp_path, libroctx64)
    run_python(TRAIN, env={"RANGE_BACKEND": "rocm", **tool.env})
    assert Counter(tool.paths()) == NESTED
    assert Counter(tool.names("start")) == KEYED
    assert tool.names("mark") == MARKS


def test_the_example_in_perfetto(run_python, tmp_path):
    recording = tmp_path / "train.json"
    run_python(TRAIN, env={"RANGE_BACKEND": "trace", "RANGE_OUTPUT": recording})
    assert not perfetto.import_errors(recording)
    sql = """
        SELECT slice.id, slice.parent_id, slice.name, dur, thread_track.id IS NOT NULL AS on_thread
        FROM slice LEFT JOIN thread_track ON thread_track.id = track_id ORDER BY ts, depth
    """
    (slices,) = perfetto.query(recording, sql)
    paths = {}
    for row in slices:
        paths[row["id"]] = "/".join(filter(None, [paths.get(row["parent_id"]), row["name"]]))
    ranges = [row for row in slices if row["dur"] > 0]
    assert Counter(paths[row["id"]] for row in ranges if row["on_thread"]) == NESTED
    assert Counter(row["name"] for row in ranges if not row["on_thread"]) == KEYED
    instants = [row["name"] for row in slices if row["dur"] == 0]
    assert [name for name in instants if name != "queued"] == MARKS  # those anchor the flow arrows


@pytest.fixture
def manuals_backend(tmp_path):
    """Saves the backend in docs/guides/write-a-backend.md as a module, and returns its entry point."""
    manual = (ROOT / "docs" / "guides" / "write-a-backend.md").read_text()
    source = re.search(r"```python\n(# slow_ranges\.py\n.*?)```", manual, re.DOTALL)[1]
    assert len(source.splitlines()) <= 20
    (tmp_path / "slow_ranges.py").write_text(source)
    return re.search(r'```toml\n\[project\.entry-points\."(.*)"\]\n(.*) = "(.*)"', manual).groups()


SLOW_PROGRAM = """
import time, rangesvc
with rangesvc.annotate("nap"):
    time.sleep(0.02)
rangesvc.stop("never")
"""


def test_the_manuals_backend_can_be_passed_to_configure(run_python, manuals_backend):
    setup = "import rangesvc, slow_ranges; rangesvc.configure(backend=slow_ranges.SlowRanges)"
    assert re.fullmatch(r"nap took \d+ ms\ndouble end: never\n", run_python(setup + SLOW_PROGRAM).stdout)


def test_the_manuals_backend_can_be_named_by_its_entry_point(run_python, manuals_backend, tmp_path):
    group, name, target = manuals_backend
    installed = tmp_path / "slow_ranges-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: slow-ranges\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    assert run_python(SLOW_PROGRAM, env={"RANGE_BACKEND": name}).stdout.startswith("nap took")
