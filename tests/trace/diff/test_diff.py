"""`rangesvc diff` on small traces whose times are known."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesvc.cli import main
from rangesvc.trace.diff._costs import step_cost
from tests.trace.summaries import launch, span, write

STEP_US = 10_000


def run_of(path, steps, gpu=True):
    """Each step maps a range's path to its time, or to its kernels' times."""
    groups = []
    for number, ranges in enumerate(steps):
        at = number * STEP_US
        groups.append(span(f"ProfilerStep#{number}", at, STEP_US))
        for names, times in ranges.items():
            kernels = times if isinstance(times, dict) else {"kernel": times}
            at, total = at + 10, sum(kernels.values())
            for depth, name in enumerate(names.split("/")):
                groups.append(span(name, at + depth, total - 2 * depth))
            for name, us in kernels.items():
                groups += [launch(at + 4, name, at + 5, us)] * gpu
            at += total
    path.parent.mkdir(exist_ok=True)
    return write(path, *groups)


@pytest.fixture
def command(capsys):
    def run(*arguments, code=0):
        assert main(list(map(str, arguments))) == code
        return capsys.readouterr()

    return run


@pytest.fixture
def diff(command, tmp_path):
    def run(before, after, *options, code=0, gpu=True):
        files = run_of(tmp_path / "a.json", before, gpu), run_of(tmp_path / "b.json", after, gpu)
        return command("diff", *files, *options, code=code)

    return run


def rows(result):
    return {row["path"][-1]: row for row in json.loads(result.out)["ranges"]}


def steps_of(*times):
    return [{"attn": us, "mlp": 1000} for us in times]


@pytest.mark.parametrize("gpu", [True, False])
def test_a_slower_range_fails_the_gate_by_name_in_runs_of_different_length(diff, gpu):
    before, after = steps_of(1000, 1010, 990, 1000), steps_of(*[1100, 1110, 1090] * 3)
    verdict = diff(before, after, "--fail-over", "5%", code=1, gpu=gpu).out.split("Failed.")[1]
    assert "ProfilerStep/attn: +10.0%" in verdict and "mlp" not in verdict
    assert "Passed" in diff(before, after, "--fail-over", "10%", gpu=gpu).out
    assert "faster" in diff(after, before, "--fail-over", "5%", gpu=gpu).out
    assert "slower" in diff(before, after, gpu=gpu).out


def test_a_change_within_the_noise_passes(diff):
    before, after = steps_of(*[800, 1000, 1200] * 3), steps_of(*[900, 1100, 1300] * 3)
    attn = rows(diff(before, after, "--fail-over", "5%", "--json"))["attn"]
    assert (attn["status"], attn["change_ns"], attn["noise_ns"]) == ("same", 100_000, 565_685)


@pytest.mark.parametrize("gpu", [True, False])
def test_a_warm_up_and_an_empty_last_step_neither_cause_nor_hide_a_change(diff, gpu):
    before, after = steps_of(1000, 1000, 1000), [*steps_of(8000, 1100, 1100), {}]
    attn = rows(diff(before, after, "--json", gpu=gpu))["attn"]
    assert (attn["after_ns"], attn["noise_ns"]) == (1_100_000, 0)


def test_a_range_in_some_steps_is_spread_over_all_and_where_a_run_ends_is_no_change(diff):
    def run(steps, us):
        return [{"mlp": 4000} | ({"update": us} if step % 4 == 3 else {}) for step in range(steps)]

    update = rows(diff(run(11, 800), run(12, 800), "--fail-over", "5%", "--json"))["update"]
    assert (update["after_ns"], update["status"]) == (200_000, "same")
    assert "update: +10.0%" in diff(run(8, 800), run(12, 880), "--fail-over", "5%", code=1).out
    always = [{"mlp": 4000, "update": 800}] * 12
    assert "update: +300.0%" in diff(run(12, 800), always, "--fail-over", "5%", code=1).out


def test_a_range_that_only_warms_up_is_all_noise(diff):
    before, after = ([{"compile": us, "mlp": 1000}, *[{"mlp": 1000}] * 4] for us in (2000, 6000))
    assert rows(diff(before, after, "--fail-over", "5%", "--json"))["compile"]["status"] == "same"


def test_a_range_below_the_least_share_does_not_count(diff):
    before, after = steps_of(20, 20, 20), steps_of(40, 40, 40)
    assert "attn" not in diff(before, after, "--fail-over", "5%").out
    assert "attn" in diff(before, after, "--fail-over", "5%", "--min-share", "0.1%", code=1).out
    assert "No range counts" in diff(before, after, "--fail-over", "5%", "--min-share", "90%").err


def test_ranges_that_moved_are_paired_and_the_others_came_or_went(diff):
    before, after = [{"eager/attn": 1000, "old": 500}] * 3, [{"replay/attn": 1000, "new": 500}] * 3
    found = rows(diff(before, after, "--json"))
    assert found["attn"]["before_path"] == ["ProfilerStep", "eager", "attn"]
    assert [found[name]["status"] for name in ("attn", "old", "new")] == ["same", "removed", "added"]
    assert "Only in AFTER:\n  ProfilerStep/" in diff(before, after).out


@given(st.integers(1, 10**18), st.integers(1, 10**18), st.integers(2, 30))
def test_one_odd_step_changes_neither_the_time_nor_the_spread(usual, odd, others):
    assert step_cost([odd, *[usual] * others], others + 1)[:2] == (usual, 0)


def test_the_kernels_behind_a_change_are_per_step_and_one_off_the_top_list_is_unknown(diff):
    before = [{"attn": {"gemm": 1000, "softmax": 200, "copy": 100}}] * 3
    after = [{"attn": {"gemm": 1000, "softmax": 200, "copy": 600, "cast": 50}}] * 6
    assert rows(diff(before, after, "--json"))["attn"]["kernels"] == [
        {"name": "copy", "before_ns": 100_000, "after_ns": 600_000},
        {"name": "cast", "before_ns": 0, "after_ns": 50_000},
    ]
    cut = rows(diff(before, after, "--json", "--kernels", 2))["attn"]["kernels"]
    assert cut == [{"name": "copy", "before_ns": None, "after_ns": 600_000}]
    assert diff(before, after).out.count("* copy") == 1


def test_one_step_has_no_noise_and_says_so(diff):
    result = diff(steps_of(1000), steps_of(1100), "--fail-over", "5%", "--json", code=1)
    assert rows(result)["attn"]["noise_ns"] is None
    assert "one step" in result.err and "ProfilerStep/attn" in result.err


def test_without_steps_calls_are_compared(command, tmp_path):
    before = write(tmp_path / "a.json", *(span("load", 1000 * call, 100) for call in range(2)))
    after = write(tmp_path / "b.json", *(span("load", 1000 * call, 100) for call in range(9)))
    result = command("diff", before, after, "--fail-over", "5%", "--json")
    assert rows(result)["load"]["after_ns"] == 100_000 and "per call" in result.err


def test_a_gate_with_nothing_to_compare_does_not_pass(command, tmp_path):
    files = [write(tmp_path / f"{name}.json", span(name, 0, 100)) for name in "ab"]
    assert "nothing was compared" in command("diff", *files, "--fail-over", "5%", code=2).out


def test_gpu_time_is_never_compared_with_cpu_time(command, tmp_path):
    files = [run_of(tmp_path / f"{gpu}.json", steps_of(1000, 1000), gpu) for gpu in (True, False)]
    assert "no GPU work in AFTER" in command("diff", *files, code=2).err
    assert command("diff", *files, "--measure", "cpu").out.startswith("CPU time per step")


@pytest.fixture
def folders(tmp_path):
    for rank in range(4):
        run_of(tmp_path / "before" / f"rank{rank}.json", steps_of(*[1000] * 4))
        run_of(tmp_path / "after" / f"rank{rank}.json", steps_of(*[1500 if rank == 3 else 1000] * 5))
    return tmp_path / "before", tmp_path / "after"


def test_a_range_is_judged_on_its_slowest_rank(command, folders):
    assert "attn: +50.0% on rank 3" in command("diff", *folders, "--fail-over", "20%", code=1).out


def test_saved_summaries_give_the_same_result_as_their_traces(command, folders):
    saved = [folder.with_suffix(".json") for folder in folders]
    for folder, file in zip(folders, saved, strict=True):
        file.write_text(command("summary", folder, "--json").out)
    assert command("diff", *saved, "--json").out == command("diff", *folders, "--json").out


def test_a_gate_does_not_pass_when_a_file_could_not_be_read(command, folders):
    (folders[1] / "rank3.json").write_text("Killed")
    result = command("diff", *folders, "--fail-over", "20%", code=2)
    assert "could not be read" in result.out and "rank3.json" in result.err


def test_names_stay_text_in_markdown_and_on_a_terminal(diff):
    name = "`a|b` <img> @all\n\x1b[2J"
    runs = [{name: 1000}] * 3, [{name: 2000}] * 3
    assert r"| `` ProfilerStep/`a\|b` <img> @all\n\x1b[2J `` | 1.00 ms |" in diff(*runs, "--markdown").out
    assert "\x1b" not in diff(*runs, "--fail-over", "5%", code=1).out


@pytest.mark.parametrize("limit", ["0.05", "-5%", "nan", "2,5%", ""])
def test_an_unclear_limit_is_refused(capsys, limit):
    with pytest.raises(SystemExit, match="2"):
        main(["diff", "a", "b", f"--fail-over={limit}"])
    assert "--fail-over" in capsys.readouterr().err
