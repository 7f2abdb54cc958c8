"""What `rangesvc summary` prints."""

import csv
import io
import json
import re

import pytest
from rich.cells import cell_len

import rangesvc
from rangesvc.cli import main
from tests.trace.summaries import adds_up, launch, span, write


@pytest.fixture
def summary(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, code=0):
        assert main(["summary", *map(str, arguments)]) == code
        return capsys.readouterr()

    return run


@pytest.fixture
def trace(tmp_path):
    return write(
        tmp_path / "trace.json",
        span("ProfilerStep#4", 0, 100),
        span("forward", 10, 20),
        span("backward", 40, 50),
        launch(15, "void at::native::gemm<float>(float*)", 20, 60),
        launch(45, "reduce", 80, 120),
        launch(150, "stray", 300, 20),
    )


def table(output):
    return [re.split(r"(?<=\S)\s{2,}", line) for line in output.split("\n\n")[0].splitlines()]


def test_the_tree_has_cpu_and_gpu_time_and_says_how_to_attribute_the_rest(summary, trace):
    output, errors = summary(trace)
    assert table(output) == [
        ["range", "count", "CPU", "self", "GPU", "self", "busy", "starved", "step"],
        ["ProfilerStep", "1", "100us", "30us", "180us", "-", "180us", "16us", "90%"],
        ["  forward", "1", "20us", "20us", "60us", "60us", "60us", "6us", "30%"],
        ["  backward", "1", "50us", "50us", "120us", "120us", "120us", "0ns", "60%"],
        ["all GPU work", "200us", "200us", "16us"],
    ]
    assert "launched outside every range: 1 of 3 GPU events" in output
    assert "--modules" in output
    assert errors == ""


def test_it_sorts_siblings_and_lists_their_kernels(summary, trace):
    names = [cells[0].strip() for cells in table(summary(trace, "--sort", "gpu", "--kernels", 1).out)]
    assert names[3:7] == ["backward", "* 1x reduce", "forward", "* 1x gemm<float>"]


def test_by_step_shows_each_steps_times_and_ranges(summary, trace):
    rows = table(summary(trace, "--by-step").out)
    assert rows[1] == ["step 4", "100.00 us", "180.00 us", "200.00 us", "200.00 us"]
    assert rows[3] == ["    forward", "1", "20.00 us", "60.00 us"]
    last = list(csv.DictReader(io.StringIO(summary(trace, "--by-step", "--csv").out)))[-1]
    assert (last["step"], last["path"], last["gpu_ns"]) == ("4", "ProfilerStep/backward", "120000")


def test_the_json_is_the_python_result_and_adds_up_at_any_depth(summary, trace):
    assert json.loads(summary(trace, "--json").out) == rangesvc.trace.load(trace).summary().to_dict()
    shallow = json.loads(summary(trace, "--json", "--depth", 1).out)
    assert len(shallow["ranges"]) == 1
    adds_up(shallow)


def test_several_traces_add_up_with_exact_top_kernels_and_percentiles(summary, tmp_path):
    paths = [
        write(
            tmp_path / f"{ns}.json", span("a", 0, ns), launch(1, f"own{ns}", 5, 9), launch(2, "both", 20, 6)
        )
        for ns in (10, 30)
    ]
    [row] = json.loads(summary(*paths, "--json", "--kernels", 1).out)["ranges"]
    assert (row["count"], row["gpu_busy_ns"], row["cpu_p50_ns"]) == (2, 30_000, 20_000)
    assert row["kernels"] == [{"name": "both", "events": 2, "ns": 12_000}]


def test_long_wide_and_deep_names_fit_80_columns(summary, tmp_path):
    nested = [span("模型" * 30 + f"end{index}", index, 100 - 2 * index) for index in range(30)]
    path = write(tmp_path / "trace.json", *nested, launch(40, "k" * 500, 50, 123_456))
    output = summary(path, "--kernels", 1).out
    assert max(map(cell_len, output.splitlines())) <= 80
    assert "end29" in output


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(summary, tmp_path):
    path = write(tmp_path / "trace.json", span("=[/b]\x1b[2J", 0, 10), launch(1, "@SUM(1,2)", 5, 1))
    assert table(summary(path).out)[1][0] == r"=[/b]\x1b[2J"
    row, kernel = csv.DictReader(io.StringIO(summary(path, "--csv", "--kernels", 1).out))
    assert (row["path"], row["gpu_ns"], kernel["kernel"]) == (r"'=[/b]\x1b[2J", "1000", "'@SUM(1,2)")


def test_it_says_how_to_get_what_a_trace_lacks(summary, tmp_path):
    output, errors = summary(write(tmp_path / "cpu.json", span("a", 0, 10)), "--by-step")
    assert table(output)[0] == ["range", "count", "CPU", "self", "p50", "p99", "max"]
    assert "no GPU work" in errors and "rangesvc.steps" in errors
    errors = summary(write(tmp_path / "gpu.json", launch(1, "gemm", 5, 1))).err
    assert "no ranges" in errors and "rangesvc.annotate" in errors


@pytest.mark.parametrize("content", [None, "", "hello"])
def test_a_bad_file_gives_one_line_that_names_it(summary, tmp_path, content):
    path = tmp_path / "bad.json"
    if content is not None:
        path.write_text(content)
    output, errors = summary(path, "--json", code=2)
    [line] = errors.splitlines()
    assert output == "" and "bad.json" in line


def test_json_does_not_load_rich(run_python, trace):
    run_python(f"""
        import sys
        from rangesvc.cli import main
        assert main(["summary", {str(trace)!r}, "--json"]) == 0
        assert "rich" not in sys.modules
    """)
