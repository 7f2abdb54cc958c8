"""A tree that is too long to read, and one with nothing in it."""

from collections import Counter

from rangesvc.render.text import print_tree
from rangesvc.trace import summarise
from rangesvc.trace.views import shortened
from tests.trace.summaries import launch, span, write

US = 1000


def operator(name, start, duration):
    return [{**span(name, start, duration)[0], "cat": "cpu_op"}]


def test_a_long_tree_folds_its_repeats_and_then_its_small_rows(tmp_path, capsys):
    layers = [span(f"layer{at}", 10 + 10 * at, 9) for at in range(30)]
    small = [span(letter, 400 + 5 * at, 1) for at, letter in enumerate("abcdefghij")]
    summary = summarise(
        write(tmp_path / "t.json", span("gpt2", 0, 500), *layers, *small, span("last", 600, 99))
    )
    rows = shortened(summary, 4)
    assert [(row.path[-1], row.count, row.cpu_ns // US) for row in rows] == [
        ("gpt2", 1, 500),
        ("layer*", 30, 270),
        ("(10 more)", 10, 10),
        ("last", 1, 99),
    ]
    for most in range(1, 45):
        rows, in_children = shortened(summary, most), Counter()
        for row in rows:
            in_children[row.path[:-1]] += row.cpu_ns
        assert len(rows) <= most and in_children[()] == 599 * US
        assert all(row.cpu_ns == row.cpu_self_ns + in_children[row.path] for row in rows)
    print_tree(summary, most_rows=4)
    assert "42 rows are folded into 4: `rangesvc summary` prints all" in capsys.readouterr().out


def test_a_trace_with_only_steps_lists_its_top_kernels_and_outermost_operators(tmp_path, capsys):
    groups = [
        span("ProfilerStep#1", 0, 100),
        operator("aten::linear", 10, 20),
        operator("aten::mm", 12, 10),
        launch(15, "gemm", 20, 60),
        launch(50, "stray", 80, 20),
    ]
    print_tree(summarise(write(tmp_path / "bare.json", *groups), kernels=0))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["gemm", "1", "60us", "75%"] in lines
    assert [line for line in lines if "aten" in "".join(line)] == [
        ["aten::linear", "1", "20us", "60us", "75%"]
    ]
    assert summarise(write(tmp_path / "named.json", *groups, span("forward", 5, 40))).overview is None
