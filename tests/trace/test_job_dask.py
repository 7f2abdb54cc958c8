"""`--scheduler`, on a real scheduler and workers on loopback."""

import os
import signal
import socket
import sys
import threading
import time

import pytest

from rangesvc.cli import main
from tests.trace.summaries import launch, span, write


def test_a_cluster_that_loses_a_worker_midway_gives_the_local_result(tmp_path, capsys, monkeypatch):
    distributed = pytest.importorskip("distributed")
    for rank in range(12):
        write(tmp_path / f"rank{rank}.json", span("ProfilerStep#1", 0, 50), launch(1, "gemm", 5, 10 + rank))
    (tmp_path / "rank12.json").write_text("oops")
    where = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster:
        monkeypatch.chdir(tmp_path)
        assert main(["summary", ".", "--json"]) == 0
        local = capsys.readouterr().out
        # A pipe holds the worker that opens it, so the kill is sure to come in the middle of a file.
        held = tmp_path / "rank5.json"
        saved = held.rename(tmp_path / "saved")
        os.mkfifo(held)
        pids = [worker.pid for worker in cluster.workers.values()]

        def kill_the_reader():
            with held.open("wb"):
                while not (readers := [pid for pid in pids if _has_open(pid, held)]):
                    time.sleep(0.01)
                saved.replace(held)
                os.kill(readers[0], signal.SIGKILL)

        threading.Thread(target=kill_the_reader, daemon=True).start()
        code = main(["summary", ".", "--json", "--scheduler", cluster.scheduler_address])
    assert not saved.exists()
    assert (code, capsys.readouterr().out) == (0, local)


def _has_open(pid, path):
    folder = f"/proc/{pid}/fd"
    return any(os.path.realpath(f"{folder}/{fd}") == os.path.realpath(path) for fd in os.listdir(folder))


def test_an_unreachable_scheduler_gives_one_line(tmp_path, capsys):
    pytest.importorskip("distributed")
    trace = write(tmp_path / "t.json", span("work", 0, 1))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert main(["summary", str(trace), "--scheduler", f"tcp://127.0.0.1:{unused.getsockname()[1]}"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "cannot reach a Dask scheduler" in line


def test_a_missing_extra_gives_the_install_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(["summary", str(write(tmp_path / "t.json", span("work", 0, 1))), "--scheduler", "x"]) == 2
    assert "pip install 'rangesvc[dask]'" in capsys.readouterr().err
