"""Recordings of real processes that fork, exit abruptly, are killed or run out of disk."""

import os
import signal

import pytest

from tests import perfetto
from tests.backends.test_recorder import load, names

OUT = {"RANGE_OUTPUT": "out.json"}
BOTH_FORMATS = pytest.mark.parametrize("output", ["out.json", "out.json.gz"])
# ThreadSanitizer runs a thread of its own, for which Python warns at a fork.
WARNINGS = "always,ignore:This process" if os.environ.get("RANGESVC_TEST_SANITIZER") == "thread" else "always"


@BOTH_FORMATS
def test_a_killed_program_shows_where_it_hung_with_the_gil(run_python, tmp_path, output):
    result = run_python(
        """
        import ctypes, os, rangesvc
        with rangesvc.annotate("done"):
            pass
        rangesvc.start("prefetch")
        with rangesvc.annotate("step"), rangesvc.annotate("all_reduce"):
            ctypes.PyDLL(None).system(b"sleep 1; kill -9 %d" % os.getpid())  # PyDLL keeps the GIL
        """,
        env={"RANGE_OUTPUT": output},
        check=False,
    )
    assert result.returncode == -signal.SIGKILL
    errors, rows = perfetto.query(
        tmp_path / output, perfetto.IMPORT_ERRORS, "select name, dur = -1 as open from slice order by ts"
    )
    assert errors == []
    assert [(row["name"], row["open"]) for row in rows] == [
        ("done", 0),
        ("prefetch", 1),
        ("step", 1),
        ("all_reduce", 1),
    ]


@BOTH_FORMATS
def test_a_write_that_a_kill_stops_between_pages_still_loads(run_python, tmp_path, output):
    run_python("import rangesvc\nfor i in range(5000): rangesvc.mark(str(i))", env={"RANGE_OUTPUT": output})
    path = tmp_path / output
    path.write_bytes(path.read_bytes()[: 3 * 4096])
    errors, rows = perfetto.query(path, perfetto.IMPORT_ERRORS, "select name from slice order by ts")
    assert errors == []
    assert 50 < len(rows) < 5000
    assert [row["name"] for row in rows] == [str(i) for i in range(len(rows))]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("os._exit(3)", 3),
        ("early_exit(3)", 3),
        ("resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()", -signal.SIGABRT),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
    ],
)
def test_an_abrupt_end_keeps_its_status_and_completes_the_file(run_python, tmp_path, ending, code):
    result = run_python(
        f"""
        from os import _exit as early_exit
        import os, pickle, resource, signal, time, rangesvc
        rangesvc.push_range("open")
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        assert pickle.loads(pickle.dumps(os._exit)) is os._exit
        {ending}
        """,
        env=OUT,
        check=False,
    )
    assert result.returncode == code
    assert names(tmp_path / "out.json") == ["open"]


@pytest.mark.parametrize("call", ["execlp('true', 'true')", "execvpe('true', ['true'], {})"])
def test_the_last_batch_survives_an_exec_and_one_that_fails_changes_nothing(run_python, tmp_path, call):
    run_python(
        f"""
        import contextlib, os, rangesvc
        rangesvc.mark("first")
        assert os.execve in os.supports_fd
        with contextlib.suppress(OSError):
            os.execv("absent", ["absent"])
        rangesvc.mark("last")
        os.{call}
        """,
        env=OUT,
    )
    with open(tmp_path / "out.json", "a") as file:
        file.write("]")
    assert names(tmp_path / "out.json") == ["first", "last"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_gets_its_own_file_and_none_of_its_parents_events(run_python, tmp_path, method):
    result = run_python(
        f"""
        import multiprocessing, rangesvc

        def work():
            rangesvc.mark("child")

        if __name__ == "__main__":
            with rangesvc.annotate("parent"):
                child = multiprocessing.get_context("{method}").Process(target=work)
                child.start()
                child.join()
            print(child.pid)
        """,
        env={**OUT, "RANGE_RUN_MANIFEST": "manifest", "PYTHONWARNINGS": WARNINGS},
    )
    assert result.stderr == ""
    parent, child = tmp_path / "out.json", tmp_path / f"out.{int(result.stdout)}.json"
    assert (names(parent), names(child)) == (["parent"], ["child"])
    assert {str(parent), str(child)} <= set((tmp_path / "manifest").read_text().split("\0"))


def test_a_child_spares_a_file_that_its_parent_has_closed(run_python, tmp_path):
    run_python(
        """
        import subprocess, sys, rangesvc
        rangesvc.mark("parent")
        rangesvc.configure(backend="noop")
        subprocess.run([sys.executable, "-c", "import rangesvc; rangesvc.mark('child')"], check=True)
        """,
        env=OUT,
    )
    [child] = tmp_path.glob("out.*.json")
    assert (names(tmp_path / "out.json"), names(child)) == (["parent"], ["child"])


def test_the_writer_resumes_after_a_fork(run_python, tmp_path):
    run_python(
        """
        import os, time, rangesvc
        rangesvc.mark("before")
        if os.fork() == 0:
            os._exit(0)
        rangesvc.mark("after")
        time.sleep(1)
        os.kill(os.getpid(), 9)
        """,
        env=OUT,
        check=False,
    )
    [rows] = perfetto.query(tmp_path / "out.json", "select name from slice order by ts")
    assert [row["name"] for row in rows] == ["before", "after"]


@BOTH_FORMATS
def test_a_full_disk_gives_one_warning_and_a_file_that_loads(run_python, tmp_path, output):
    result = run_python(
        """
        import resource, rangesvc
        limit = 97 * 4096 + 60  # past its last whole page, a .gz has room for the closing bracket alone
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        for _ in range(300_000):
            rangesvc.mark("tick")
        print("ran on")
        """,
        env={"RANGE_OUTPUT": output},
    )
    assert result.stdout == "ran on\n"
    [warning] = result.stderr.splitlines()
    assert output in warning
    assert 0 < len(names(tmp_path / output)) < 300_000
    assert perfetto.import_errors(tmp_path / output) == {}


def test_a_file_that_takes_over_our_descriptor_is_left_alone(run_python, tmp_path):
    result = run_python(
        """
        import os, time, rangesvc
        rangesvc.mark("early")
        time.sleep(0.3)
        os.closerange(3, 100)
        mine = [os.open("mine", os.O_WRONLY | os.O_CREAT) for _ in range(20)]
        rangesvc.mark("late")
        """,
        env=OUT,
    )
    assert (tmp_path / "mine").read_bytes() == b""
    assert "out.json" in result.stderr


def test_threads_that_come_and_go_give_their_buffers_back(run_python, tmp_path):
    # Left to itself, glibc serves later buffers from its heap, whose size then shows the peak and not a leak.
    allocator = {"MALLOC_ARENA_MAX": 1, "MALLOC_MMAP_THRESHOLD_": 64 * 1024}
    result = run_python(
        """
        import threading, time, rangesvc

        def mapped_bytes():
            for _ in range(500):
                thread = threading.Thread(target=rangesvc.mark, args=("hello",))
                thread.start()
                thread.join()
            time.sleep(0.3)
            with open("/proc/self/statm") as status:
                return int(status.read().split()[0]) * 4096

        before = mapped_bytes()
        print(max(0, min(mapped_bytes() for _ in range(3)) - before))
        """,
        env={**OUT, **allocator, "ASAN_OPTIONS": "quarantine_size_mb=1:detect_leaks=0"},
    )
    assert int(result.stdout) < 250 * 512 * 1024
    assert sum(event["name"] == "hello" for event in load(tmp_path / "out.json")) == 2000
