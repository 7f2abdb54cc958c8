"""The graphs file, each time in a process of its own."""

import gzip
import json
import textwrap

import pytest

from rangesvc.graphs import _store

PRELUDE = """
import multiprocessing, os, subprocess, sys
from rangesvc.graphs import _store
def add(name):
    _store.add({"id": name, "nodes": []})
"""


@pytest.fixture
def run(run_python):
    return lambda code, **options: run_python(PRELUDE + textwrap.dedent(code), **options)


def ids_by_file(folder):
    return {
        path.name: [graph["id"] for graph in json.loads(path.read_text())["graphs"]]
        for path in folder.iterdir()
    }


def test_a_killed_job_leaves_every_graph_where_the_file_was_named(run, tmp_path):
    run(
        "add('g1'); _store.set_path('a/g.json'); os.chdir('a'); add('g2'); os.kill(os.getpid(), 9)",
        check=False,
    )
    assert ids_by_file(tmp_path / "a") == {"g.json": ["g1", "g2"]}


def test_annotations_are_a_copy_of_the_file(run, tmp_path):
    code = """
        _store.set_path('g.json.gz'); add('g1'); add('g2')
        _store.annotations()['graphs'].clear()
        print(_store.annotations())
    """
    printed = run(code).stdout
    graphs = [{"id": "g1", "nodes": []}, {"id": "g2", "nodes": []}]
    document = json.loads(gzip.decompress((tmp_path / "g.json.gz").read_bytes()))
    assert document == {"format": "rangesvc.graphs", "version": 1, "graphs": graphs}
    assert printed == f"{document}\n"


@pytest.mark.parametrize(
    ("template", "rank", "size", "name"),
    [("g.json", 0, 2, "g.rank0.json"), ("g.json", 0, 1, "g.json"), ("g{rank}.json", 3, 4, "g3.json")],
)
def test_each_rank_has_a_file_of_its_own(run, tmp_path, template, rank, size, name):
    run(f"_store.set_path({template!r}); add('g1')", env={"RANK": rank, "WORLD_SIZE": size})
    assert json.loads((tmp_path / name).read_text())["rank"] == rank


@pytest.mark.parametrize("method", ["fork", "spawn", "subprocess"])
def test_a_child_leaves_its_parents_file_alone(run, tmp_path, method):
    code = f"""
        _store.set_path('g.json')
        if sys.argv[1:]:
            add('child')
        elif __name__ == '__main__':
            add('parent')
            if {method!r} == 'subprocess':
                child = subprocess.Popen([sys.executable, __file__, 'child'])
                child.wait()
            else:
                child = multiprocessing.get_context({method!r}).Process(target=add, args=['child'])
                child.start()
                child.join()
            print(child.pid)
    """
    pid = int(run(code).stdout)
    assert ids_by_file(tmp_path) == {"g.json": ["parent"], f"g.{pid}.json": ["child"]}


def test_a_file_that_cannot_be_written_warns_once_and_loses_nothing(run, tmp_path):
    (tmp_path / "g.json").mkdir()
    result = run(
        "_store.set_path('g.json'); add('g1'); add('g2'); print(len(_store.annotations()['graphs']))"
    )
    assert (result.stdout, result.stderr.count("cannot write the graphs file")) == ("2\n", 1)


def test_a_child_does_not_claim_the_rank_that_it_inherited(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    assert _store.annotations()["rank"] == 0
    monkeypatch.setattr(_store, "_forked", True)
    monkeypatch.setattr(_store, "_inherited_rank", 0)
    assert "rank" not in _store.annotations()
