"""Programs with no torch, under the real nsys and a stand-in for rocprofv3."""

import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rangesvc._profile import Log
from rangesvc.cli.profile import _vendor_files
from tests.profiling import COMMAND, counts, environment, files_in, profile, steps_by_rank, write_program

LOOP = """
    import os, sys, time, rangesvc

    for number in rangesvc.steps(range(int(sys.argv[1]))):
        if number == 0 and "RANK" in os.environ:
            open(os.environ["RANK"], "w").close()
            while not (os.path.exists("0") and os.path.exists("1")):
                time.sleep(0.01)
        with rangesvc.annotate(f"work of {os.environ.get('RANK', 0)}"):
            time.sleep(0.01 + 0.05 * int(os.environ.get("RANK", 0)))
    print("ran to its end")
    sys.exit(int(sys.argv[2]))
"""
# The ranks start together, and then one falls behind.
LAUNCHER = """
import os, subprocess, sys
command = [sys.executable, "program.py", "8", "0"]
ranks = [subprocess.Popen(command, env={**os.environ, "RANK": rank}) for rank in "10"]
sys.exit(max(rank.wait() for rank in ranks))
"""


@pytest.fixture
def rocprofv3(tmp_path):
    (tmp_path / "bin").mkdir()
    command = shlex.join([sys.executable, str(Path(__file__).with_name("rocprofv3.py"))])
    (tmp_path / "bin/rocprofv3").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (tmp_path / "bin/rocprofv3").chmod(0o755)
    return tmp_path / "bin/rocprofv3"


def test_nsys_records_each_ranks_whole_window_in_a_file_of_its_own(tmp_path, nsys):
    write_program(tmp_path, LOOP)
    options = ["--tool", "nsys", "--steps", "2:6", "-o", "100% it's"]
    outcome = profile(tmp_path, *options, "--", sys.executable, "-c", LAUNCHER, env=environment(nsys))
    folder = tmp_path / "100% it's"
    assert (outcome.code, outcome.stdout.count("ran to its end")) == (0, 2)
    assert files_in(folder) == ["nsys", "rank0.sqlite", "rank1.sqlite"]
    assert steps_by_rank(folder) == {0: [2, 3, 4, 5], 1: [2, 3, 4, 5]}
    assert counts(folder / "rank1.sqlite") == {"step": 4, "step/fetch": 4, "step/work of 1": 4}
    assert "mean of 8 steps on 2 ranks" in outcome.stdout


def test_a_program_that_ends_early_is_told_which_steps_to_try_and_they_work(tmp_path, nsys):
    def run(*options):
        command = [*write_program(tmp_path, LOOP), 5, 0]
        return profile(
            tmp_path, "--tool", "nsys", *options, "-o", "out", "--", *command, env=environment(nsys)
        )

    assert "made 5 steps, and the window begins at step 5, counting from 0. Try --steps 2:5" in run().told
    assert not (tmp_path / "out").exists()
    assert "ended inside" not in run("--steps", "2:5").told
    assert steps_by_rank(tmp_path / "out") == {0: [2, 3, 4]}


@pytest.mark.parametrize("tool", ["nsys", "rocprofv3"])
def test_a_fetch_that_finds_nothing_is_no_step(tmp_path, request, tool):
    source = """
        import rangesvc
        for epoch in range(3):
            for item in rangesvc.steps(item for item in "ab"):
                with rangesvc.annotate("work"):
                    pass
    """
    env, command = environment(request.getfixturevalue(tool)), write_program(tmp_path, source)
    outcome = profile(tmp_path, "--tool", tool, "--steps", "1:9", "-o", "out", "--", *command, env=env)
    assert "mean of 5 steps" in outcome.stdout
    assert counts(tmp_path / "out") == {"step": 5, "step/fetch": 5, "step/work": 5, "fetch": 3}


@pytest.mark.parametrize("tool", ["nsys", "rocprofv3"])
def test_tokens_are_steps_whether_or_not_the_tool_keeps_their_numbers(tmp_path, request, tool):
    source = """
        import rangesvc
        from rangesvc._runtime import window
        rangesvc.status()
        for _ in range(5):  # as in `generate`
            with rangesvc.annotate("decode", payload=(number := window.begin_step())):
                pass
            window.end_step(number)
    """
    env, command = environment(request.getfixturevalue(tool)), write_program(tmp_path, source)
    outcome = profile(tmp_path, "--tool", tool, "--steps", "1:4", "-o", "out", "--", *command, env=env)
    assert "mean of 3 steps" in outcome.stdout
    assert ("rangesvc summary out --step decode" in outcome.told) == (tool == "rocprofv3")


def test_a_signal_that_would_kill_nsys_reaches_the_program(tmp_path, nsys):
    source = """
        import signal, sys, time, rangesvc
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
        for number in rangesvc.steps(range(7)):
            pass
        print("ready", flush=True)
        time.sleep(300)
    """
    command = [*COMMAND, "--tool", "nsys", "-o", "out", "--", *write_program(tmp_path, source)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, env=environment(nsys), text=True, **pipes) as child:
        assert "ready\n" in iter(child.stdout.readline, "")
        child.send_signal(signal.SIGUSR1)
        stdout, stderr = child.communicate()
    assert child.returncode == 7
    assert "ended inside the window, after 7 steps, so only steps 5 to 6 could be recorded" in stderr
    assert "A step takes" in stdout


def test_a_dry_run_works_when_pasted_and_only_once(tmp_path, nsys, monkeypatch):
    command = [*write_program(tmp_path, LOOP), 9, 3, "it's $HOME"]
    options = ["--tool", "nsys", "--steps", "1:3", "-o", "a b/c", "--dry-run"]
    pasted = profile(tmp_path, *options, "--", *command, env=environment(nsys)).stdout
    assert files_in(tmp_path) == ["program.py"]
    shell = {"cwd": tmp_path, "env": environment(nsys), "shell": True, "capture_output": True, "text": True}
    assert subprocess.run(pasted, **shell).returncode == 3
    assert "File exists" in subprocess.run(pasted, **shell).stderr
    monkeypatch.setenv("PATH", environment(nsys)["PATH"])
    assert steps_by_rank(tmp_path / "a b/c") == {0: [1, 2]}


def test_a_ranks_file_has_its_own_kernels_and_none_from_the_warm_up(tmp_path):
    (tmp_path / "export").mkdir()
    with closing(sqlite3.connect(tmp_path / "export/all.sqlite")) as database:
        database.executescript(f"""
            CREATE TABLE StringIds (id, value); INSERT INTO StringIds VALUES (1, 'window');
            CREATE TABLE NVTX_EVENTS (start, text, textId, globalTid);
            INSERT INTO NVTX_EVENTS VALUES (100, NULL, 1, {7 << 24 | 7}), (10, NULL, 1, {8 << 24 | 8});
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid);
            INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES
                (50, 60, {7 << 24}), (90, 110, {7 << 24}), (120, 130, {7 << 24}), (125, 130, {8 << 24});
        """)
    _vendor_files._extract(tmp_path / "export/all.sqlite", tmp_path, Log(0, 1, pid=7, rank=3))
    with closing(sqlite3.connect(tmp_path / "rank3.sqlite")) as database:
        assert database.execute("SELECT start FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchall() == [(90,), (120,)]


def test_a_step_that_left_its_number_to_the_next_is_no_step(tmp_path):
    with closing(sqlite3.connect(tmp_path / "rank0.sqlite")) as database:
        database.executescript("""
            CREATE TABLE NVTX_EVENTS (start, end, eventType, text, domainId, int64Value, globalTid DEFAULT 7);
            INSERT INTO NVTX_EVENTS (start, end, eventType, text, domainId, int64Value) VALUES
                (1, NULL, 75, 'rangesvc', 1, NULL), (2, 90, 60, 'window', 1, NULL),
                (10, 20, 59, 'step', 0, 5), (30, 31, 59, 'step', 0, 6), (50, 60, 59, 'step', 0, 6);
        """)
    assert steps_by_rank(tmp_path) == {0: [5, 6]}


def test_rocprofv3_leaves_a_file_for_each_rank_and_none_for_the_launcher(tmp_path, rocprofv3):
    write_program(tmp_path, LOOP)
    options = ["--tool", "rocprofv3", "--steps", "2:6", "-o", "out"]
    outcome = profile(tmp_path, *options, "--", sys.executable, "-c", LAUNCHER, env=environment(rocprofv3))
    assert outcome.code == 0, outcome.stderr
    assert files_in(tmp_path / "out") == ["rank0_results.db", "rank1_results.db"]
    assert counts(tmp_path / "out/rank1_results.db") == {"step": 4, "step/fetch": 4, "step/work of 1": 4}
    assert "mean of 8 steps on 2 ranks" in outcome.stdout


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        ("pass", 0, "the program made no steps"),
        ("raise SystemExit(9)", 9, "failed with exit code 9\nrangesvc: nothing was recorded: it had made no"),
        ("import os; os.kill(os.getpid(), 9)", -9, "killed by signal 9"),
        ("import rangesvc; [*rangesvc.steps(range(9))]", 0, "does not use torch. Try --tool nsys"),
    ],
)
def test_a_run_with_nothing_to_record_says_why_and_leaves_nothing(tmp_path, source, code, message):
    outcome = profile(tmp_path, "--tool", "torch", "--", sys.executable, "-c", source)
    assert (outcome.code, outcome.stdout, files_in(tmp_path)) == (code, "", [])
    assert message in outcome.told
