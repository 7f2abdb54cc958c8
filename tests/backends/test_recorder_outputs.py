"""Outputs that stall, close or are emptied, and files that several processes want."""

import json
import signal

import pytest

from tests.backends.test_recorder import load, names

# The program holds the pipe's other end, and reads it only if it chooses to.
WITH_A_PIPE = """
        import os, signal, threading, time, rangesvc
        os.mkfifo("pipe")
        reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
        rangesvc.configure(output="pipe")
        made = 0
        def record_until_some_are_lost():
            global made
            while not rangesvc.status()["lost"]:
                for _ in range(500):
                    with rangesvc.annotate("outer"), rangesvc.annotate("inner"):
                        made += 2
"""


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("os._exit(os.waitstatus_to_exitcode(os.wait()[1]) if os.fork() else 3)", 3),
    ],
)
def test_a_stalled_output_holds_up_neither_the_program_nor_its_end(run_python, ending, code):
    result = run_python(f"{WITH_A_PIPE}        record_until_some_are_lost(); {ending}", check=False)
    assert result.returncode == code
    assert result.stderr.count("the output has stalled") == 1


def test_after_a_stall_every_range_is_whole_or_counted(run_python, tmp_path):
    result = run_python(f"""{WITH_A_PIPE}
        record_until_some_are_lost()
        os.set_blocking(reader, True)
        def copy():
            with open(reader, "rb") as source, open("out.json", "wb") as target:
                target.write(source.read())
        copier = threading.Thread(target=copy)
        copier.start()
        rangesvc.configure(backend="noop")
        copier.join()
        print(made - rangesvc.status()["lost"]["output"])
        """)
    events = load(tmp_path / "out.json")
    assert len(names(tmp_path / "out.json")) == int(result.stdout)
    assert sum(event["ph"] == "B" for event in events) == sum(event["ph"] == "E" for event in events)
    assert not any("unfinished" in event for event in events)


def test_a_closed_pipe_does_not_kill_the_program(run_python):
    result = run_python(f"""{WITH_A_PIPE}
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.close(reader)
        record_until_some_are_lost()
        rangesvc.configure(backend="noop")
        print(made - rangesvc.status()["lost"]["output"])
        """)
    assert (result.stdout, len(result.stderr.splitlines())) == ("0\n", 1)


@pytest.mark.parametrize("output", ["out.json", "out.json.gz"])
def test_an_emptied_file_gets_its_header_and_open_ranges_again(run_python, tmp_path, output):
    run_python(
        f"""
        import os, rangesvc
        with rangesvc.annotate("epoch"):
            rangesvc.start("prefetch")
            rangesvc.mark("before")
            if os.fork() == 0:  # which writes everything
                os._exit(0)
            os.truncate({output!r}, 0)
            rangesvc.mark("after")
            rangesvc.stop("prefetch")
        """,
        env={"RANGE_OUTPUT": output, "RANK": 3},
    )
    assert load(tmp_path / output)[0]["args"]["rank"] == 3
    assert sorted(names(tmp_path / output)) == ["after", "epoch", "prefetch"]


WORKERS = """
    import multiprocessing, subprocess, sys

    def work():
        import rangesvc
        from rangesvc.graphs import _store
        rangesvc.mark("job")
        _store.set_path("graphs.json")
        _store.add({{"id": "g", "nodes": []}})

    if sys.argv[1:]:
        work()
    elif __name__ == "__main__":
        for _ in range(2):
            if {method!r} == "subprocess":
                subprocess.run([sys.executable, __file__, "worker"], check=True)
            else:
                worker = multiprocessing.get_context({method!r}).Process(target=work)
                worker.start()
                worker.join()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver", "subprocess"])
def test_successive_workers_keep_their_files_and_a_new_run_replaces_only_the_named_one(
    run_python, tmp_path, method
):
    env = {"RANGE_OUTPUT": "out.json.gz"}
    run_python(WORKERS.format(method=method), env=env)
    assert [names(path) for path in tmp_path.glob("out*")] == [["job"], ["job"]]
    assert [len(json.loads(path.read_text())["graphs"]) for path in tmp_path.glob("graphs*")] == [1, 1]

    run_python("import rangesvc; rangesvc.mark('new')", env=env)
    assert names(tmp_path / "out.json.gz") == ["new"]
    assert sorted(names(path) for path in tmp_path.glob("out*")) == [["job"], ["new"]]
