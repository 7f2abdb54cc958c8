"""`summarise`, `compare` and `advise` give what their commands print."""

import codecs
import gzip
import json
import warnings
from fractions import Fraction

import pytest

from rangesvc.cli import main
from rangesvc.trace import TraceError, TraceWarning, advise, compare, summarise
from rangesvc.trace.job._files import find_graphs
from tests.trace.summaries import launch, span, write


def write_run(path, gemm=100):
    groups = []
    for step in range(4):
        at = 1000 * step
        groups += [span(f"ProfilerStep#{step}", at, 900), span("load", at + 5, 20)]
        groups += [span("forward", at + 100, 700), launch(at + 110, "gemm", at + 120, gemm)]
        groups += [launch(at + 300 + 50 * n, f"add{n}", at + 310 + 50 * n, 5) for n in range(8)]
    return write(path, *groups)


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, gemm in (("old", 100), ("new", 120)):
        (tmp_path / name).mkdir()
        for rank in range(3):
            write_run(tmp_path / name / f"rank{rank}.json", gemm + rank)


@pytest.fixture
def printed(capfd):
    def run(command):
        assert capfd.readouterr() == ("", ""), "the library printed"
        main([*command.split(), "--json"])
        return json.loads(capfd.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("", {}),
        ("--kernels 2 --depth 1 --jobs 1", {"kernels": 2, "depth": "1", "jobs": 1}),
        ("--sort gpu --modules --ops --jobs 2", {"sort": "gpu", "modules": True, "ops": True, "jobs": "2"}),
        ("--by-step --breakdown --percentiles", {"by_step": True, "breakdown": True, "percentiles": True}),
    ],
)
def test_summarise_gives_what_summary_prints(printed, flags, keywords):
    assert summarise("old", **keywords).to_dict() == printed(f"summary old {flags}")


@pytest.mark.parametrize(
    ("flags", "keywords", "verdict"),
    [
        ("", {}, None),
        ("--fail-over 5%", {"fail_over": "5%"}, "failed"),
        ("--fail-over 50 --kernels 1", {"fail_over": 50, "kernels": 1}, "passed"),
        ("--fail-over 2.3 --min-share 0", {"fail_over": 2.3, "min_share": Fraction(0)}, "failed"),
        ("--fail-over 0.5% --measure cpu", {"fail_over": "0.5%", "measure": "cpu"}, "passed"),
    ],
)
def test_compare_gives_what_diff_prints(printed, flags, keywords, verdict):
    diff = compare("old", "new", **keywords)
    assert diff.verdict == verdict
    assert diff.to_dict() == printed(f"diff old new {flags}")


@pytest.mark.parametrize("blacklist", [[], "load, forward", ["load", "forward"]])
def test_advise_gives_what_advise_prints(printed, blacklist):
    flags = "--blacklist load --blacklist forward" if blacklist else ""
    advice = advise("old/rank0.json", blacklist=blacklist)
    assert advice.to_dict() == printed(f"advise old/rank0.json {flags}")


def test_paths_may_be_files_folders_or_globs(tmp_path):
    files = sorted((tmp_path / "old").iterdir())
    expected = summarise(files)
    assert len(expected.sources) == 3
    for paths in (tmp_path / "old", f"{tmp_path}/old/rank*.json", iter(files), (str(files[0]), *files[1:])):
        assert summarise(paths) == expected


def test_compare_takes_summaries_and_leaves_them_as_they_were():
    old, new = summarise("old"), summarise("new")
    assert compare(old, new, fail_over=5) == compare("old", ["new"], fail_over=5)
    assert old == summarise("old")


@pytest.mark.parametrize(
    "call",
    [
        lambda: summarise("absent.json"),
        lambda: summarise([]),
        lambda: summarise("old", graphs="absent.json"),
        lambda: compare("old", "absent"),
        lambda: advise("old"),
    ],
)
def test_bad_input_raises_trace_error(call):
    with pytest.raises(TraceError):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: summarise("old", kernels=-1),
        lambda: summarise("old", depth=1.5),
        lambda: summarise("old", sort="size"),
        lambda: summarise("old", jobs=0),
        lambda: compare("old", "new", fail_over=0.05),
        lambda: compare("old", "new", fail_over=-5),
        lambda: compare("old", "new", min_share=float("nan")),
        lambda: compare("old", "new", measure="wall"),
        lambda: advise("old/rank0.json", blacklist=[1]),
    ],
)
def test_a_bad_option_raises_value_error(call):
    with pytest.raises(ValueError) as raised:
        call()
    assert not isinstance(raised.value, TraceError)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="'module'"):
        summarise("old", module=True)


def test_notes_are_warnings_that_point_at_the_caller(tmp_path):
    (tmp_path / "old" / "rank3.json").write_text("oops")
    with pytest.warns(TraceWarning, match="left out: old/rank3.json") as caught:
        assert [failure.path for failure in summarise("old").failed] == ["old/rank3.json"]
    assert caught.pop(TraceWarning).filename == __file__
    with pytest.warns(TraceWarning, match="lode: no operator or range"):
        advise("old/rank0.json", blacklist="lode")


def test_a_script_needs_no_main_guard_and_may_be_a_pools_worker(run_python):
    run_python("""
        import multiprocessing
        from rangesvc.trace import summarise

        multiprocessing.set_start_method("spawn")
        summary = summarise("old", jobs=2)
        assert len(summary.sources) == 3
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(summarise, ["old"], {"jobs": 2}) == summary
    """)


def reversed_keys(document):
    return json.dumps(dict(reversed(document.items())), indent=2).encode()


REWRITES = {
    "sorted.json": lambda document: json.dumps(document, sort_keys=True, indent=2).encode(),
    "reversed.json": reversed_keys,
    "marked.json": lambda document: codecs.BOM_UTF8 + reversed_keys(document),
    "packed.json.gz": lambda document: gzip.compress(codecs.BOM_UTF8 + reversed_keys(document)),
    "packed.gz": lambda document: gzip.compress(codecs.BOM_UTF8 + reversed_keys(document)),
}


@pytest.mark.parametrize("name", REWRITES)
def test_a_saved_summary_opens_however_it_was_rewritten(tmp_path, name):
    summary = summarise("old")
    summary.skipped["x" * 5000] = 1  # pushes any later key out of the first bytes
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / name).write_bytes(REWRITES[name](summary.to_dict()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TraceWarning)
        assert summarise(f"saved/{name}") == summarise("saved") == summary
    (tmp_path / "saved" / name).rename(tmp_path / "old" / name)
    assert summarise("old").ranges == summary.ranges  # beside its traces, it is not counted again


@pytest.mark.parametrize("name", REWRITES)
def test_a_graphs_file_opens_however_it_was_rewritten(tmp_path, name):
    graphs = [{"id": f"graph{number}", "nodes": []} for number in range(300)]
    document = {"format": "rangesvc.graphs", "rank": 1, "graphs": graphs, "version": 1}
    expected = summarise("old")
    (tmp_path / "old" / name).write_bytes(REWRITES[name](document))
    assert find_graphs("old").by_rank == {1: f"old/{name}"}
    assert summarise("old") == expected
    assert summarise("old/rank1.json", graphs=tmp_path / "old" / name) == summarise("old/rank1.json")
    assert summarise("old", graphs=document | {"rank": None}) == expected
