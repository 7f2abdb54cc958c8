"""A job's files as a shell passes them, and ranks that were not traced alike."""

import json

import pytest

from rangesvc.cli import main
from tests.trace.summaries import launch, span, write


@pytest.fixture
def run(capsys):
    def command(*arguments, code=0):
        assert main([*map(str, arguments), "--json", "--jobs", "1"]) == code
        output, errors = capsys.readouterr()
        return json.loads(output or "null"), errors

    return command


def write_rank(folder, rank, steps=4, marked=True, gpu=True, decoder_us=100):
    folder.mkdir(exist_ok=True)
    groups = []
    for step in range(steps):
        at = 1000 * step
        groups += [span(f"ProfilerStep#{step}", at, 1000)] * marked
        groups += [span("encoder", at + 1, 5), span("decoder", at + 10, 5)]
        groups += [launch(at + 2, "gemm", at + 20, 100), launch(at + 11, "gemm", at + 200, decoder_us)] * gpu
    return write(folder / f"rank{rank}.json", *groups)


def test_bad_arguments_among_several_are_named_and_the_rest_summarised(run, tmp_path):
    clean, _ = run("summary", write_rank(tmp_path, 0), write_rank(tmp_path, 2))
    (tmp_path / "rank1.json").write_text("oops")
    (tmp_path / "logs").mkdir()
    found, errors = run("summary", *sorted(tmp_path.iterdir()))
    bad = [str(tmp_path / "rank1.json"), str(tmp_path / "logs")]
    assert [failure["path"] for failure in found["failed"]] == bad
    assert all(path in errors for path in bad)
    assert found | {"failed": []} == clean
    assert run("summary", *bad, code=2)[0] is None
    assert main(["annotate", *map(str, sorted(tmp_path.iterdir()))]) == 0
    assert len(list(tmp_path.glob("*.annotated.json"))) == 2


def test_a_trace_counts_once_if_it_is_named_with_its_saved_summary(run, tmp_path):
    traces = [write_rank(tmp_path, rank) for rank in range(2)]
    clean, _ = run("summary", *traces)
    (tmp_path / "summary.json").write_text(json.dumps(clean))
    found, errors = run("summary", *traces, tmp_path / "summary.json")
    assert found == clean and "summary.json: not read separately" in errors
    assert len(run("summary", tmp_path / "summary.json", write_rank(tmp_path, 2))[0]["sources"]) == 3


@pytest.mark.parametrize("decoder_us, straggler", [(100, None), (300, 2)])
def test_a_rank_that_was_traced_for_longer_is_not_the_straggler(run, tmp_path, decoder_us, straggler):
    write_rank(tmp_path, 0, marked=False)
    write_rank(tmp_path, 1, marked=False, steps=16)
    write_rank(tmp_path, 2, marked=False, decoder_us=decoder_us)
    assert (run("summary", tmp_path)[0]["straggler"] or {}).get("rank") == straggler


def test_a_rank_is_not_blamed_because_another_recorded_no_gpu_work(run, tmp_path):
    write_rank(tmp_path, 0, marked=False)
    write_rank(tmp_path, 1, marked=False, gpu=False)
    assert run("summary", tmp_path)[0]["straggler"] is None


@pytest.mark.parametrize("fault", [{"gpu": False}, {"marked": False}])
def test_the_gate_does_not_pass_when_a_rank_drops_out_of_the_comparison(run, tmp_path, fault):
    before, after = tmp_path / "before", tmp_path / "after"
    for folder, rank in ((before, 0), (before, 1), (after, 0)):
        write_rank(folder, rank)
    write_rank(after, 1, decoder_us=500, **fault)
    found, errors = run("diff", before, after, "--fail-over", "5%", code=2)
    assert (found["verdict"], found["after"]["ranks_left_out"]) == ("incomplete", 1)
    assert "Ranks of AFTER" in errors
    assert run("diff", after, after, "--fail-over", "5%")[0]["verdict"] == "passed"


@pytest.fixture
def pipeline(tmp_path):
    """Two stages replay graphs with the same kernels, which only their own graphs files tell apart."""
    for rank in range(2):
        call, kernel = launch(2, "gemm", 20, 100 * (rank + 1))
        call["name"] = "cudaGraphLaunch"
        write(tmp_path / f"rank{rank}.json", span("replay", 0, 10), [call, kernel])
        node = {"type": "kernel", "name": "gemm", "deps": [], "path": [f"stage{rank}"]}
        graphs = {"format": "rangesvc.graphs", "version": 1, "rank": rank}
        graphs["graphs"] = [{"id": "1", "nodes": [node]}]
        (tmp_path / f"graphs.rank{rank}.json").write_text(json.dumps(graphs))
    return tmp_path


@pytest.mark.parametrize("option", [None, "", "graphs.json", "graphs.rank{rank}.json"])
def test_each_rank_is_labelled_from_its_own_graphs_file(run, pipeline, option):
    found, _ = run("summary", pipeline, *([] if option is None else ["--graphs", pipeline / option]))
    stages = {row["path"][-1]: (row["by_rank"]["rank"], row["gpu_ns"]) for row in found["ranges"][1:]}
    assert stages == {"stage0": ([0], 100_000), "stage1": ([1], 200_000)}


def test_annotating_a_folder_labels_each_rank_and_names_the_bad_file(pipeline, capsys):
    (pipeline / "rank2.json").write_text("oops")
    assert main(["annotate", str(pipeline), "-o", str(pipeline / "out")]) == 0
    assert "rank2.json" in capsys.readouterr().err
    labels = {}
    for path in (pipeline / "out").iterdir():
        events = json.loads(path.read_text())["traceEvents"]
        labels[path.name] = [event["args"]["range"] for event in events if event.get("cat") == "kernel"]
    assert labels == {f"rank{rank}.annotated.json": [f"replay/stage{rank}"] for rank in range(2)}
