"""`rangesvc annotate`, on traces made here and on real ones, checked in Perfetto's own engine."""

import gzip
import json
import os
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesvc.cli import main
from rangesvc.trace.export import _splice
from tests.perfetto import IMPORT_ERRORS, import_errors, query

ARROWS = """select a.name as source, b.name as target from flow join slice a on a.id = slice_out
            join slice b on b.id = slice_in where b.category = 'rangesvc' order by b.ts, b.depth"""


def cpu(name, ts, dur, cat="user_annotation", **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 9, "tid": 9, "ts": ts, "dur": dur, "args": args}


def launch(at, ts, dur, **args):
    """A call at `at`, its kernel and the arrow between them."""
    flow, stream = {"cat": "ac2g", "name": "ac2g", "id": at}, {"pid": 0, "tid": 7}
    return [
        cpu("cudaLaunchKernel", at, 1, "cuda_runtime", correlation=at),
        {**cpu(f"k{at}", ts, dur, "kernel", correlation=at, **args), **stream},
        {"ph": "s", **flow, "pid": 9, "tid": 9, "ts": at},
        {"ph": "f", **flow, **stream, "ts": ts, "bp": "e"},
    ]


def training_step():
    return [
        cpu("step", 10, 80, phase="outer", size=3),
        cpu("forward", 12, 20, phase="inner"),
        cpu("aten::mm", 14, 5, "cpu_op"),
        cpu("loss", 40, 20),
        *launch(15, 100, 10, size=99),
        *launch(45, 120, 10),
        *launch(95, 140, 10),
    ]


def save(folder, events):
    path = Path(folder) / "trace.json"
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events, "after": 1}, indent=1))
    return path


def annotate(path, *options, into=None):
    output = into or path.with_name(f"again-{path.name}")
    assert main(["annotate", str(path), "-o", str(output), *options]) == 0
    return output


def events_of(path):
    return json.loads(path.read_bytes(), parse_float=Decimal)["traceEvents"]


def kernel_args(path):
    return {event["name"]: event.get("args") for event in events_of(path) if event.get("cat") == "kernel"}


def lane(path):
    slices = [event for event in events_of(path) if event.get("cat") == "rangesvc" and event["ph"] == "X"]
    return [(event["name"], event["ts"], event["ts"] + event["dur"]) for event in slices]


def summary(path, capsys):
    capsys.readouterr()
    assert main(["summary", str(path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    return result["ranges"], result["gpu"]


def test_kernels_gain_their_path_and_the_args_that_they_lack(tmp_path):
    args = kernel_args(annotate(save(tmp_path, training_step())))
    added = {"range": "step/forward", "range_match": "launch", "phase": "inner"}
    assert args["k15"] == {"correlation": 15, "size": 99, **added, "rangesvc_keys": list(added)}
    assert (args["k45"]["range"], args["k45"]["phase"], args["k45"]["size"]) == ("step/loss", "outer", 3)
    assert args["k95"] == {"correlation": 95}


def test_a_kernels_own_range_survives_two_runs(tmp_path):
    once = annotate(save(tmp_path, [cpu("step", 10, 80), *launch(15, 100, 10, range="mine")]))
    assert kernel_args(annotate(once))["k15"]["range"] == "mine"


def test_digits_and_unknown_keys_are_kept(tmp_path):
    path = save(tmp_path, [cpu("step", 10, 80), *launch(15, 100, 10, odd="ODD")])
    odd = '[1.10, 1e2, 123456789012345678901234567890, "\\u00e9}"]'
    path.write_text(path.read_text().replace('"ODD"', odd))
    output = annotate(path)
    assert odd in output.read_text()
    assert json.loads(output.read_bytes())["after"] == 1


@pytest.mark.parametrize("first", [[], ["--ops"], ["--untangle"]])
@pytest.mark.parametrize("second", [[], ["--ops", "--untangle"]])
def test_an_earlier_run_leaves_no_trace_in_a_later_one(tmp_path, first, second):
    path = save(tmp_path, [*training_step(), cpu("aten::add", 94, 4, "cpu_op"), *launch(47, 125, 10)])
    direct = annotate(path, *second).read_bytes()
    assert annotate(annotate(path, *first), *second).read_bytes() == direct


def test_perfetto_shows_the_lane_above_its_stream_with_arrows_to_the_right_slices(tmp_path):
    output = annotate(save(tmp_path, training_step()))
    tids = "select tid from thread where name = 'stream 7 ranges'"
    errors, arrows, threads = query(output, IMPORT_ERRORS, ARROWS, tids)
    assert lane(output) == [("step", 100, 130), ("forward", 100, 110), ("loss", 120, 130)]
    assert [tuple(arrow.values()) for arrow in arrows] == [
        (name, name) for name in ("step", "forward", "loss")
    ]
    assert (errors, threads) == ([], [{"tid": 6}])


def test_arrows_avoid_the_files_own_ids(tmp_path):
    taken = {"ph": "s", "cat": "other", "name": "other", "id": 10**12, "pid": 9, "tid": 9, "ts": 11}
    events = events_of(annotate(save(tmp_path, [*training_step(), taken])))
    ids = [event["id"] for event in events if event["ph"] == "s"]
    assert len(ids) == len(set(ids)) == 7


def test_a_start_of_zero_does_not_stretch_a_lane(tmp_path):
    output = annotate(save(tmp_path, [cpu("step", 10, 80), *launch(15, 0, 5), *launch(20, 100, 10)]))
    assert lane(output) == [("step", 100, 110)]
    assert kernel_args(output)["k15"]["range"] == "step"


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(5, 95), st.integers(100, 130), st.integers(0, 12)), unique_by=lambda k: k[0]
    )
)
def test_a_lane_nests_however_kernels_overlap_and_interleave(kernels):
    events = training_step()[:4] + [event for kernel in kernels for event in launch(*kernel)]
    with tempfile.TemporaryDirectory() as folder:
        slices = lane(annotate(save(folder, events)))
    assert not [(a, b) for a in slices for b in slices if a[1] < b[1] < a[2] < b[2]]
    assert {start for _, start, _ in slices} <= {start for _, start, _ in kernels}


def test_untangling_keeps_every_kernel_and_arrow_and_the_summary(tmp_path, capsys):
    kernels = [*launch(15, 100, 10), *launch(20, 105, 10), *launch(25, 108, 10)]
    path = save(tmp_path, [cpu("step", 10, 80), *kernels])
    assert import_errors(annotate(path)) == {"slice_drop_overlapping_complete_event": 2}
    assert "2 here" in capsys.readouterr().err
    output = annotate(path, "--untangle")
    targets = "select name from flow join slice on slice.id = slice_in where category = 'kernel' order by ts"
    errors, rows = query(output, IMPORT_ERRORS, targets)
    assert (errors, [row["name"] for row in rows]) == ([], ["k15", "k20", "k25"])
    assert summary(output, capsys) == summary(path, capsys)


def test_the_default_output_is_compressed_like_the_input_and_has_normal_permissions(tmp_path):
    plain = save(tmp_path, training_step())
    (tmp_path / "run.json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    assert main(["annotate", str(tmp_path / "run.json.gz")]) == 0
    output = tmp_path / "run.annotated.json.gz"
    assert gzip.decompress(output.read_bytes()) == annotate(plain).read_bytes()
    assert output.stat().st_mode == plain.stat().st_mode


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_input_is_never_replaced(tmp_path, capsys, link):
    path = save(tmp_path, training_step())
    before = path.read_bytes()
    link(path, tmp_path / "alias.json")
    assert main(["annotate", str(path), "-o", str(tmp_path / "alias.json")]) == 2
    assert "never replaced" in capsys.readouterr().err
    assert path.read_bytes() == before


def test_a_failure_leaves_an_earlier_output_and_no_other_file(tmp_path):
    (tmp_path / "bad.json").write_text("not a trace")
    (tmp_path / "bad.annotated.json").write_text("earlier")
    assert main(["annotate", str(tmp_path / "bad.json")]) == 2
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["earlier", "not a trace"]


@pytest.mark.parametrize("text", [b"{}", b"{ }", b'{"a": {"b": "},"} \n}', b'{ "a\\"": [1, {}], "b": null}'])
def test_removing_what_was_appended_restores_the_bytes(text):
    longer = _splice.append_members(text, b'"x":[1,2],"y":"}"')
    assert json.loads(longer) == {**json.loads(text), "x": [1, 2], "y": "}"}
    assert _splice.remove_members(longer, ["x", "y"]) == text


@pytest.mark.parametrize(
    ("text", "old"),
    [(b'{"n": "args"}', b""), (b'{"n": null, "args": null}', b"null"), (b'{"args": {}}', b"{}")],
)
def test_args_that_are_absent_null_or_empty_take_a_label(text, old):
    changed = _splice.replace_value(text, "args", old, b'{"range":"a"}')
    assert json.loads(changed) == {**json.loads(text), "args": {"range": "a"}}


@pytest.mark.parametrize(
    "name", ["kineto-cuda-graph/manual_capture.json.gz", "ascend/torch_npu_trace_view.json.gz"]
)
def test_a_real_trace_gains_no_error_in_perfetto(shared_traces, tmp_path, name):
    output = annotate(shared_traces / name, "--ops", into=tmp_path / "out.json")
    assert import_errors(output).items() <= import_errors(shared_traces / name).items()
    assert annotate(output, "--ops").read_bytes() == output.read_bytes()


def test_a_database_becomes_a_chrome_trace_with_the_same_summary(shared_traces, tmp_path, capsys):
    database = shared_traces / "nsys/h100_2gpu_nvtx.sqlite.gz"
    output = annotate(database, "--untangle", into=tmp_path / "out.json")
    assert import_errors(output) == {}
    assert summary(output, capsys) == summary(database, capsys)


def test_a_range_that_crosses_a_python_call_stays_on_its_thread_when_untangled(tmp_path, capsys):
    path = save(tmp_path, [*training_step(), cpu("__enter__", 39, 2, "python_function")])
    [arrows] = query(annotate(path), ARROWS)
    assert "1 here" in capsys.readouterr().err
    assert [arrow["source"] for arrow in arrows] == ["step", "forward"]
    output = annotate(path, "--untangle")
    assert import_errors(output) == {}
    assert summary(output, capsys) == summary(path, capsys)
    assert annotate(output, "--untangle").read_bytes() == output.read_bytes()
