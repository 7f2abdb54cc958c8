"""Folders, globs, ranks and the straggler."""

import gzip
import json
import os
import random
import signal

import pytest

from rangesvc.cli import main
from rangesvc.trace.job._files import find_graphs
from rangesvc.trace.job._workers import in_processes
from rangesvc.trace.model import rank_in_name
from tests.trace.summaries import adds_up, launch, span, write


@pytest.fixture
def summary(capsys):
    def run(*arguments):
        assert main(["summary", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def write_job(folder, extras, wait="backward", gpu=False):
    """Each rank runs `encoder` and `decoder`, then waits for the slowest."""
    jitter = random.Random(1)
    for rank, extra in enumerate(extras):
        groups, length = [], 3000 + max(extras)
        for step in range(8):
            at, slow = step * length, 1000 + extra + jitter.randrange(30)
            groups.append(span(f"ProfilerStep#{step}", at, length))
            parts = [("encoder", 0, 1000), ("decoder", 1000, slow), (wait, 1000 + slow, length - 1000 - slow)]
            for index, (name, start, us) in enumerate(parts):
                if gpu:
                    kernel = "ncclDevKernel_AllReduce" if name == wait else "gemm"
                    groups += [
                        span(name, at + 5 * index, 4),
                        launch(at + 5 * index + 1, kernel, at + start + 2, us),
                    ]
                else:
                    groups.append(span(name, at + start, us))
        write(folder / f"rank{rank}.json", *groups)
    return folder


@pytest.mark.parametrize("extras", [(0, 900), (900, 0, 0), (0, 0, 900, 0), (0, 900, 0, 700)])
@pytest.mark.parametrize("wait, gpu", [("backward", False), ("gloo:all_reduce", False), ("reduce", True)])
def test_the_straggler_is_named_by_its_work(summary, tmp_path, extras, wait, gpu):
    found = summary(write_job(tmp_path, extras, wait, gpu), "--jobs", 1)["straggler"]
    assert (found["rank"], found["path"]) == (extras.index(900), ["ProfilerStep", "decoder"])
    assert found["excess_ns"] == pytest.approx(900_000, rel=0.05)


@pytest.mark.parametrize("extras", [(0, 0, 0, 0), (0, 80, 0, 0), (900, 0, 900, 900)])
@pytest.mark.parametrize("gpu", [False, True])
def test_neither_a_healthy_rank_nor_one_that_waits_is_blamed(summary, tmp_path, extras, gpu):
    assert summary(write_job(tmp_path, extras, gpu=gpu), "--jobs", 1)["straggler"] is None


def test_the_table_has_the_spread_the_split_and_the_straggler(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert main(["summary", str(write_job(tmp_path, (0, 900, 0), gpu=True)), "--breakdown"]) == 0
    _, split, ranks, notes = capsys.readouterr().out.split("\n\n")
    assert split.split()[2:6] == ["compute", "comm", "exposed", "idle"]
    assert ranks.splitlines()[3].split()[:2] == ["decoder", "GPU"] and ranks.splitlines()[3].endswith(
        "rank 1"
    )
    assert "Straggler: Rank 1" in notes


def test_a_folder_gives_each_trace_once_and_names_the_bad_one(summary, tmp_path, capsys):
    clean = summary(write_job(tmp_path, (0, 900), gpu=True))
    adds_up(clean)
    assert main(["annotate", str(tmp_path)]) == 0
    assert len(list(tmp_path.glob("*.annotated.json"))) == 2
    (tmp_path / "rank0.json.gz").write_bytes(gzip.compress((tmp_path / "rank0.json").read_bytes()))
    (tmp_path / "graphs.json").write_text('{"format":"rangesvc.graphs","version":1,"graphs":[]}')
    (tmp_path / "summary.json").write_text(json.dumps(clean))
    (tmp_path / "train.log").write_text("loss 1.0")
    (tmp_path / "rank2.json").write_text("oops")
    capsys.readouterr()
    assert main(["summary", str(tmp_path), "--json"]) == 0
    output, errors = capsys.readouterr()
    found = json.loads(output)
    assert [failure["path"] for failure in found["failed"]] == [str(tmp_path / "rank2.json")]
    assert "rank2.json" in errors
    assert found | {"failed": []} == clean
    assert summary(tmp_path / "rank*", "--jobs", 1) == found
    assert summary(tmp_path / "summary.json") == clean


@pytest.mark.parametrize(
    "text, cause", [("oops", "not a trace"), ('{"format": "rangesvc.summary", "version": 2}', "version 2")]
)
def test_a_folder_with_nothing_usable_is_refused(tmp_path, capsys, text, cause):
    (tmp_path / "a.json").write_text(text)
    assert main(["summary", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err


def test_files_of_one_rank_add_up_and_those_with_none_are_given_none(summary, tmp_path):
    for name, us in {"a": 1, "rank0.x": 2, "rank0.y": 3, "rank_2": 4, "z": 9}.items():
        write(tmp_path / f"{name}.json", span("work", 0, us))
    [row] = summary(tmp_path)["ranges"]
    assert (row["by_rank"]["rank"], row["by_rank"]["cpu_ns"]) == ([0, 2], [5000, 4000])
    assert list(row["ranks"].values()) == ["cpu_ns", 4000, 4500, 5000, 0]
    assert row["cpu_ns"] == 19000


def test_a_rank_is_read_from_a_name_only_where_it_is_one():
    ranks = {"a-rank-3.json": 3, "rank7/t.json": 7, "lora_rank8/t.json": None, "local_rank1.json": None}
    assert {name: rank_in_name(name) for name in ranks} == ranks


@pytest.mark.parametrize("option", ["", "g.json", "g.rank{rank}.json"])
def test_each_rank_finds_its_graphs_file(tmp_path, option):
    for rank in range(2):
        (tmp_path / f"g.rank{rank}.json").write_text(f'{{"format":"rangesvc.graphs","rank":{rank}}}')
    assert find_graphs(str(tmp_path / option)).path_for(1) == str(tmp_path / "g.rank1.json")


def test_a_file_that_kills_its_process_costs_only_itself():
    results = list(in_processes(_upper_or_die, ["a", "fatal", "b", "c"], 2))
    assert (results.pop(1).path, results) == ("fatal", ["A", "B", "C"])


def _upper_or_die(path):
    if path == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)
    return path.upper()
