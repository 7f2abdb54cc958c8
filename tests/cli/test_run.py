"""`rangesvc run`, with real programs, signals and a real terminal."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from rangesvc.cli import main
from rangesvc.trace import summarise

RANGESVC = [sys.executable, "-m", "rangesvc"]
RUN = [*RANGESVC, "run", "--"]

NESTED = """
    from rangesvc import annotate
    for _ in range(3):
        with annotate("outer"), annotate("inner"):
            pass
"""


def rows(output):
    """The tree's cells by each row's indented name."""
    lines = output.split("\n\n")[0].splitlines()
    start = next(index for index, line in enumerate(lines) if line.startswith("range "))
    cells = [re.split(r"(?<=\S)\s{2,}", line.rstrip()) for line in lines[start + 1 :]]
    return {name: rest for name, *rest in cells}


def counts(output):
    return {name: int(cells[0]) for name, cells in rows(output).items()}


@pytest.mark.parametrize("output", ["out.json", "new folder/{rank}.json.gz"])
def test_it_records_a_program_and_prints_its_tree(run_python, tmp_path, output):
    result = run_python(NESTED, prefix=[*RANGESVC, "run", "-o", output, "--"])
    assert counts(result.stdout) == {"outer": 3, "  inner": 3}
    recording = tmp_path / output.format(rank=0)
    assert recording.exists()
    assert str(recording) in result.stderr


def test_the_tree_joins_every_process_and_ignores_older_recordings(run_python):
    program = """
        import multiprocessing
        from rangesvc import annotate

        @annotate
        def work(): pass

        if __name__ == "__main__":
            work()
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=work)
                child.start()
                child.join()
    """
    run_python(NESTED, prefix=RUN)
    assert counts(run_python(program, prefix=RUN).stdout) == {"work": 3}


def test_tasks_appear_under_their_own_parents(run_python):
    program = """
        import asyncio
        from rangesvc import annotate

        async def task(name):
            with annotate(name), annotate("wait " + name):
                await asyncio.sleep(0)

        async def main():
            await asyncio.gather(task("a"), task("b"))

        asyncio.run(main())
    """
    assert list(counts(run_python(program, prefix=RUN).stdout)) == ["a", "  wait a", "b", "  wait b"]


def test_it_exits_with_the_programs_code(run_python):
    result = run_python(NESTED + "    raise SystemExit(7)", prefix=RUN, check=False)
    assert result.returncode == 7
    assert counts(result.stdout)["outer"] == 3


def test_after_a_kill_it_shows_the_open_range_and_dies_likewise(run_python):
    program = """
        import os, pathlib, time
        from rangesvc import annotate
        with annotate("hung"):
            while b"hung" not in pathlib.Path("out.json").read_bytes():
                time.sleep(0.05)
            os.kill(os.getpid(), 9)
    """
    result = run_python(program, prefix=RUN, env={"RANGE_OUTPUT": "out.json"}, check=False)
    assert result.returncode == -signal.SIGKILL
    assert counts(result.stdout) == {"hung (1 still open)": 1}


# Prints the signals that it gets, and who sent each, until SIGTERM.
LISTENER = """
import os, signal
awaited = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
assert not signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while (got := signal.sigwaitinfo(awaited)).si_signo != signal.SIGTERM:
    print(signal.Signals(got.si_signo).name, got.si_pid == os.getppid(), flush=True)
"""


def test_it_passes_signals_on(tmp_path):
    command = [*RUN, sys.executable, "-c", LISTENER]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        for number in (signal.SIGINT, signal.SIGUSR1):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name} True\n"
        process.terminate()
        assert process.wait() == 0


def test_ctrl_c_in_a_terminal_reaches_the_program_once(tmp_path):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *RUN, sys.executable, "-c", LISTENER]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=terminal, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGSTOP)  # so that a second SIGINT could not merge with the first
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == "SIGINT False\n"
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.stdout.read() == ""
    os.close(keyboard)
    os.close(terminal)


def test_names_stay_text(run_python):
    program = r"""
        from rangesvc import annotate
        with annotate("[/bold] :smile: \x1b[2J\n"):
            pass
    """
    assert counts(run_python(program, prefix=RUN).stdout) == {r"[/bold] :smile: \x1b[2J\n": 1}


@pytest.mark.parametrize(
    ("program", "env", "advice"),
    [
        ("pass", {}, "imports rangesvc"),
        (NESTED, {"RANGE_DISABLE": "1"}, "RANGE_DISABLE"),
        (NESTED, {"RANGE_INCLUDE": "other"}, "RANGE_INCLUDE=other"),
    ],
)
def test_it_says_what_to_do_when_nothing_was_recorded(run_python, program, env, advice):
    result = run_python(program, prefix=RUN, env=env)
    assert result.stdout == ""
    assert "no range was recorded" in result.stderr
    assert advice in result.stderr


def test_another_backend_leaves_no_file_and_no_tree(run_python, tmp_path):
    result = run_python(NESTED, prefix=[*RANGESVC, "run", "--backend", "NOOP", "--"])
    assert (result.stdout, result.stderr, list(tmp_path.iterdir())) == ("", "", [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "COMMAND"),
        (["rnu"], "rnu"),
        (["run"], "needs a command"),
        (["run", "--", "./absent.py"], "python ./absent.py"),
        (["run", "--backend", "nvtxx", "--", "echo", "ran"], "nvtxx"),
        (["run", "-o", ".", "--", "echo", "ran"], "is a folder"),
    ],
)
def test_bad_usage_gives_one_line_and_runs_nothing(tmp_path, arguments, cause):
    result = subprocess.run([*RANGESVC, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert cause in line


def test_the_figures_of_a_recording_that_was_cut_short(tmp_path, capsys):
    child = {"ph": "b", "name": "task", "args": {"parent": "step"}}
    events = [
        {"ph": "X", "name": "work", "ts": 0, "dur": 10},
        {**child, "id": 1, "ts": 20},
        {**child, "id": 2, "ts": 30},
        {"ph": "e", "id": 1, "ts": 40},
        {"ph": "e", "id": 2, "ts": 70},
        {"ph": "X", "name": "step", "ts": 0, "dur": 100},
        {"ph": "B", "name": "step", "ts": 100},
        {"ph": "E", "ts": 110, "discarded": True},
        {"ph": "X", "name": "split", "ts": 200, "dur": 5},
        {"ph": "X", "name": "split", "ts": 210, "dur": 5, "continued": True},
    ]
    header = {"ph": "M", "name": "rangesvc", "args": {"format": "rangesvc.recording", "version": 1}}
    events = [{**event, "pid": 1, "tid": 1} for event in (header, *events)]
    path = tmp_path / "cut.json"
    path.write_text("[\n" + "".join(json.dumps(event) + ",\n" for event in events) + '{"ph": "X", "na')
    assert main(["summary", str(path)]) == 0
    assert rows(capsys.readouterr().out) == {
        "step": ["1", "100.00 us", "40.00 us", "100.00 us", "100.00 us", "100.00 us", "100%"],
        "  work": ["1", "10.00 us", "10.00 us", "10.00 us", "10.00 us", "10.00 us", "10%"],
        "  task": ["2", "60.00 us", "60.00 us", "30.00 us", "39.80 us", "40.00 us", "60%"],
        "split": ["1", "10.00 us", "10.00 us", "-", "-", "-", "-"],
    }


@pytest.mark.parametrize("command", [["run"], ["causal", "run"]])
def test_the_program_starts_before_numpy_is_loaded(run_python, command):
    """NumPy's threads would take the signals that are meant for the program."""
    run_python(f"""
        import os, sys
        from rangesvc.cli import main

        def exit_as_the_program_starts(event, arguments):
            if event == "subprocess.Popen":
                os._exit("numpy" in sys.modules)

        sys.addaudithook(exit_as_the_program_starts)
        main([*{command!r}, "--", "true"])
        sys.exit("the program never started")
    """)


@pytest.mark.filterwarnings("ignore:.*out.json")
def test_a_killed_hang_keeps_its_parents_and_its_time(run_python, tmp_path):
    program = """
        import os, pathlib, time
        from rangesvc import annotate
        with annotate("step"), annotate("hung"):
            while pathlib.Path("out.json").read_bytes().count(b"rangesvc.alive") < 2:
                time.sleep(0.05)
            os.kill(os.getpid(), 9)
    """
    run_python(program, env={"RANGE_OUTPUT": "out.json"}, check=False)
    _, hung = summarise([str(tmp_path / "out.json")]).ranges
    assert (list(hung.path), hung.unfinished) == (["step", "hung"], 1)
    assert hung.cpu_ns > 100_000_000


@pytest.mark.filterwarnings("ignore:.*out.json")
def test_a_recording_that_lost_its_header_still_reads(tmp_path):
    path = tmp_path / "out.json"
    event = ',\n{{"ph":"B","pid":1,"tid":1,"ts":{},"name":"{}","cat":"range"}}'
    path.write_text(event.format(1, "step") + event.format(2, "hung"))
    assert [list(row.path) for row in summarise([str(path)]).ranges] == [["step"], ["step", "hung"]]


@pytest.mark.parametrize(
    ("variables", "backends"), [({}, "rocm trace"), ({"RANGE_BACKEND": "trace"}, "trace")]
)
def test_an_attached_tool_still_gets_the_ranges(run_python, libroctx64, variables, backends):
    env = {"ROCTRACER_DOMAIN": "roctx", "RANGE_ROCTX_LIBRARY": libroctx64, **variables}
    result = run_python("import rangesvc; print(*rangesvc.status()['backends'])", prefix=RUN, env=env)
    assert result.stdout.splitlines()[0] == backends
