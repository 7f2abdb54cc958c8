"""Each variable and each keyword of `configure`, good and bad."""

import json

import pytest

import rangesvc
from rangesvc._runtime.activity import AMBER

PROGRAM = """
    import rangesvc
    with rangesvc.testing.record() as recording:
        for name in rangesvc.steps("abc"):
            rangesvc.mark(name)
    print(*(mark.name + "!" * bool(mark.color) for mark in recording.marks), *rangesvc.status()["backends"])
"""


@pytest.mark.parametrize(
    ("variables", "seen"),
    [
        ({}, "a b c"),
        ({"BACKEND": "", "STEPS": " "}, "a b c"),
        ({"BACKEND": "Trace, NONE"}, "a b c trace noop"),
        ({"OUTPUT": "out.json"}, "a b c trace"),
        ({"DISABLE": "1", "BACKEND": "trace", "STEPS": "bad"}, ""),
        ({"DISABLE": "0"}, "a b c"),
        ({"STEPS": "1:2"}, "b"),
        ({"STEPS": "1:"}, "b c"),
        ({"RANKS": "0,8-15", "BACKEND": "noop"}, "a b c noop"),
        ({"RANKS": "8-15", "BACKEND": "noop"}, "a b c"),
        ({"INCLUDE": "a, b", "EXCLUDE": "a", "HIGHLIGHT": "b*"}, "b!"),
    ],
    ids=str,
)
def test_variables_take_effect_without_a_word(run_python, variables, seen):
    result = run_python(PROGRAM, env={f"RANGE_{name}": value for name, value in variables.items()})
    assert (result.stdout.strip(), result.stderr) == (seen, "")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"RANGE_BACKEND": "nvxt"}, "choose from auto, nvtx"),
        ({"RANGE_STEPS": "10"}, "RANGE_STEPS='10' is not valid: expected START:STOP"),
        ({"RANGE_RANKS": "first"}, "RANGE_RANKS='first'"),
        ({"RANGE_DISABLE": "maybe"}, "RANGE_DISABLE='maybe'"),
        ({"RANGE_OUTPUT": "/dev/null/out.json"}, "/dev/null"),
        ({"RANGE_BACKEND": "rocm", "RANGE_ROCTX_LIBRARY": "./absent.so"}, "absent.so"),
    ],
)
def test_a_bad_variable_warns_once_and_the_program_runs_on(run_python, variables, cause):
    result = run_python(PROGRAM, env={**variables, "PYTHONWARNINGS": "error"})
    assert result.stdout.startswith("a b c")
    [warning] = result.stderr.splitlines()
    assert cause in warning


@pytest.mark.parametrize(
    "keywords",
    [
        *({"backend": value} for value in ("nvxt", 3, dict)),
        *({"steps": value} for value in (3, "5:5", "-1:", "1:2:3", "a:b", range(0, 9, 2))),
        *({"ranks": value} for value in ("3-1", -1, "1-", [])),
        *({name: 3} for name in ("output", "disable", "include", "exclude", "highlight", "roctx_library")),
        {"backend": "rocm", "roctx_library": "./absent.so"},
    ],
    ids=str,
)
def test_a_bad_keyword_raises_and_changes_nothing(vendor, keywords):
    with pytest.raises(OSError if len(keywords) > 1 else ValueError):
        rangesvc.configure(**{"exclude": "*", **keywords})
    rangesvc.mark("a")
    assert vendor.calls == ["mark a"]


@pytest.mark.parametrize("disable", ["os.environ['RANGE_DISABLE'] = '1'", "rangesvc.configure(disable=True)"])
def test_disabling_is_for_good_and_leaves_functions_alone(run_python, disable):
    result = run_python(f"""
        import os, rangesvc
        from tests.runtime.vendor import Printer
        {disable}
        function = lambda: None
        rangesvc.configure(backend=Printer, disable=False)
        rangesvc.mark("a")
        print(rangesvc.annotate(function) is function, rangesvc.status()["disabled"])
    """)
    assert result.stdout == "True True\n"


@pytest.mark.parametrize(("ranks", "heard"), [("0,8-15", 1), (9, 1), (range(9), 0), ([1, "8-9"], 1), (0, 0)])
def test_only_the_chosen_ranks_are_heard(vendor, monkeypatch, ranks, heard):
    monkeypatch.setenv("RANK", "9")
    rangesvc.configure(ranks=ranks)
    rangesvc.mark("a")
    assert vendor.calls == ["mark a"] * heard


def test_the_output_is_named_by_rank_and_completed_when_it_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    rangesvc.configure(output=tmp_path / "{rank}.json")
    rangesvc.mark("a")
    rangesvc.configure(output=None)
    assert "a" in [event.get("name") for event in json.loads((tmp_path / "2.json").read_text())]


@pytest.mark.parametrize(
    ("filters", "paths"),
    [
        ({"include": "attn*"}, ["attn"]),
        ({"include": "io:*"}, ["read"]),
        ({"include": ["layers[0]", "read"]}, ["layers[0]/read", "layers[0]"]),
        ({"exclude": "attn"}, ["layers[0]/read", "layers[0]"]),
        ({"include": "*", "exclude": "layers*, io:read"}, ["attn"]),
    ],
)
def test_filters_drop_ranges_and_close_the_gap(vendor, recording, filters, paths):
    rangesvc.configure(**filters)
    with rangesvc.annotate("layers[0]"), rangesvc.annotate("attn"), rangesvc.annotate("read", domain="io"):
        pass
    assert ["/".join(event.path) for event in recording.ranges] == paths


def test_a_setting_lasts_until_none_restores_its_default(recording):
    for keywords in {"highlight": "a"}, {"exclude": "b"}, {"highlight": None}:
        rangesvc.configure(**keywords)
        rangesvc.mark("a", color="blue")
    assert [mark.color for mark in recording.marks] == [AMBER, AMBER, 0x0000FF]


def test_no_filter_hides_misuse(vendor):
    rangesvc.configure(exclude="*")
    rangesvc.stop("a")
    assert vendor.calls == ["mark double end: a"]
