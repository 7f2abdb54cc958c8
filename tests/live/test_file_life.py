"""When a live file is made and removed, and what it says of its process."""

import os
import shutil
import signal
import stat
import subprocess
import time

import pytest

from rangesvc._util.live import sweep
from rangesvc.live import LiveFile, find_files
from tests.live.files import running

HOLDS_THE_GIL = """
import ctypes, os, rangesvc
with rangesvc.annotate("stuck"):
    print(len(os.listdir("/proc/self/task")), flush=True)
    ctypes.PyDLL(None).pause()
"""
ONE_RANGE = "import os, sys, rangesvc\nwith rangesvc.annotate('a'): pass\n"


def test_a_process_is_read_while_it_holds_the_gil_is_stopped_or_is_dead(tmp_path):
    with running(tmp_path, HOLDS_THE_GIL, RANK="3", WORLD_SIZE="4") as (child, file):
        states = []
        for number, awaited in ((signal.SIGSTOP, os.WSTOPPED), (signal.SIGKILL, os.WEXITED), (None, None)):
            process = file.process()
            states.append(process.state)
            assert [each.path for each in file.open_ranges()] == [("stuck",)]
            if number:
                child.send_signal(number)
                os.waitid(os.P_PID, child.pid, awaited | os.WNOWAIT)
        assert states == ["running", "stopped", "dead"]
        assert (process.pid, process.rank, process.job_size) == (child.pid, 3, 4)
        assert file.process().now_ns == process.now_ns  # its clock has stopped
        assert stat.S_IMODE(file.path.stat().st_mode) == 0o600


def test_a_file_that_no_process_maps_is_dead_though_its_pid_is_in_use(tmp_path):
    with (
        running(tmp_path, HOLDS_THE_GIL) as (_, file),
        LiveFile(shutil.copy(file.path, tmp_path / "copy")) as copy,
    ):
        assert (file.process().state, copy.process().state) == ("running", "dead")


def test_the_process_gains_no_thread_descriptor_or_handler(run_python, tmp_path):
    program = """
    import os, re, rangesvc
    def look():
        caught = re.search("SigCgt.*", open("/proc/self/status").read())[0]
        return os.listdir("/proc/self/task"), os.listdir("/proc/self/fd"), caught
    before = look()
    with rangesvc.annotate("a"):
        assert look() == before and rangesvc.status()["backends"] == ["live"]
        print(*(each.stat().st_size for each in os.scandir("live")))
    """
    assert run_python(program, {"RANGE_LIVE": "live"}).stdout == f"{16 * 2**20}\n"


@pytest.mark.parametrize(
    ("ending", "stays"),
    [
        ("", False),
        ("sys.exit(3)", False),
        ("os._exit(0)", False),
        ("rangesvc.push_range('left open')", False),
        ("os._exit(1)", True),
        ("1 / 0", True),
        ("os.kill(os.getpid(), 15)", True),
    ],
)
def test_only_an_orderly_exit_removes_the_file(run_python, tmp_path, ending, stays):
    run_python(ONE_RANGE + ending, {"RANGE_LIVE": "live", "RANGE_LIVE_MB": 1}, check=False)
    assert len(list((tmp_path / "live").iterdir())) == stays


def test_a_forked_child_has_its_own_file_and_does_not_keep_its_parents_alive(tmp_path):
    program = """
    import os, sys, rangesvc
    with rangesvc.annotate("parent"):
        if os.fork():
            os.wait()
    with rangesvc.annotate("child"):
        print(flush=True)
        sys.stdin.read()
    """
    with running(tmp_path, program) as (parent, file):
        (other,) = set(find_files(tmp_path)) - {file.path}
        with LiveFile(other) as child:
            os.kill(parent.pid, signal.SIGKILL)
            os.waitid(os.P_PID, parent.pid, os.WEXITED | os.WNOWAIT)
            assert [(each.process().state, each.open_ranges()[0].path) for each in (file, child)] == [
                ("dead", ("parent",)),
                ("running", ("child",)),
            ]
            assert child.process().parent_pid == parent.pid


def test_dead_files_go_after_a_day_or_past_the_total_and_no_others_do(tmp_path):
    def make(name, hours, size=0):
        with open(tmp_path / name, "wb") as file:
            file.truncate(size)
        os.utime(tmp_path / name, (time.time() - hours * 3600,) * 2)

    with running(tmp_path, HOLDS_THE_GIL) as (_, file):
        os.utime(file.path, (0, 0))
        make("rangesvc.1.new.live", 1)
        make("rangesvc.2.old.live", 25)
        make("rangesvc.3.large.live", 2, 2**30 + 1)
        make("rangesvc.4.half-made.live.new", 1)
        make("notes.live", 25)
        sweep(tmp_path)
        assert {path.name for path in tmp_path.iterdir()} == {
            file.path.name,
            "rangesvc.1.new.live",
            "notes.live",
        }


@pytest.mark.parametrize(("size", "said"), [("1m", "only 1.0 MB free"), ("9m", "the live file has 2 MB")])
def test_a_small_folder_gives_one_warning_and_the_program_runs(run_python, tmp_path, size, said):
    script = f'mkdir -p small && mount -t tmpfs -o size={size} none small && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("this machine allows no private mounts")
    program = """
    import rangesvc
    rangesvc.status()
    with open("small/filler", "wb", buffering=0) as filler:
        filler.write(bytes(2**24))
    for number in range(50_000):
        with rangesvc.annotate(f"name {number}"):
            pass
    """
    stderr = run_python(program, {"RANGE_LIVE": "small"}, prefix=prefix).stderr
    assert (stderr.count("RuntimeWarning"), said in stderr) == (1, True)


def test_a_folder_that_cannot_be_made_gives_one_warning(run_python):
    stderr = run_python(ONE_RANGE, {"RANGE_LIVE": "/proc/none"}).stderr
    assert stderr.count("cannot make a live file in /proc/none") == 1
