"""`rangesvc where` and `rangesvc top`, on real processes and on other hosts' files."""

import contextlib
import io
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from rangesvc.cli import main
from tests.live.files import running

NAME = "[red]\x1b[2J\nx"
SERVER = f"""
import asyncio, sys
from rangesvc import annotate

async def request():
    with annotate("request"), annotate("query"):
        await asyncio.Event().wait()

async def serve():
    tasks = [asyncio.create_task(request()) for _ in range(50)]
    await asyncio.sleep(0)
    print(flush=True), sys.stdin.read()

for _ in range(20):
    with annotate("warm up"):
        pass
with annotate({NAME!r}):
    asyncio.run(serve())
"""
RANK = """
import os, sys, rangesvc
from rangesvc import annotate
for step in rangesvc.steps(range(9)):
    for name in ("fetch", "all_reduce"):
        with annotate(name):
            if step == 6 and (name == "fetch") == (os.environ["RANK"] == "1"):
                print(flush=True), sys.stdin.read()
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RANGE_LIVE", str(tmp_path))

    def run(*arguments):
        code = main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def server(tmp_path):
    with running(tmp_path, SERVER) as (child, _):
        yield child


def host(*ranks):
    """With only the keys that another program must give."""
    processes = [
        {
            **{"host": f"n{rank}", "pid": 41, "rank": rank, "state": "running", "step": 6},
            "threads": [{"name": "MainThread", "open": [{"name": name, "ns": 10**11}]}],
        }
        for rank in ranks
        for name in ["fetch" if rank == 2 else "DDP.wait"]
    ]
    return {"format": "rangesvc.where", "version": 1, "suspects": [], "processes": processes}


ONE, TWO = json.dumps(host(0, 1)), json.dumps(host(2, 3))


@pytest.mark.parametrize(
    "text",
    [
        f"{ONE}\n{TWO}\n",
        ONE + json.dumps(host(2, 3), indent=2),
        f" 0: {ONE}\n10: {TWO}\n",
        f"0: {ONE[:90]}\n1: {TWO[:70]}\n0: {ONE[90:]}\n1: {TWO[70:]}\n",
    ],
    ids=["lines", "indented", "labelled", "labelled and mixed"],
)
def test_several_documents_on_stdin_are_merged(command, monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    code, out, _ = command("where", "-", "--json")
    document = json.loads(out)
    assert (code, document["suspects"], len(document["processes"])) == (0, [2], 4)


@pytest.mark.parametrize(
    "text",
    ["", "[]", "\xff", ONE[:-9], "[" * 10**5]
    + [
        ONE.replace(*pair)
        for pair in [("where", "summary"), ('n": 1', 'n": 2'), ("running", "x"), ("41", "-1")]
    ],
    ids=range(9),
)
def test_a_bad_file_gets_one_line(command, tmp_path, text):
    (tmp_path / "bad.json").write_bytes(text.encode("latin-1"))
    code, out, err = command("where", tmp_path / "bad.json")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert "bad.json" in err


@pytest.mark.parametrize("name", ["where", "top"])
def test_having_no_process_or_an_unknown_one_is_said(command, name):
    for arguments, cause in [((), "RANGE_LIVE=1"), ((41,), "process 41")]:
        code, out, err = command(name, *arguments)
        assert (code, out, err.count("\n"), cause in err) == (2, "", 1, True)


def test_an_idle_host_gives_an_empty_document(command):
    code, out, _ = command("where", "--json")
    assert (code, json.loads(out)["processes"]) == (0, [])


def test_tasks_are_grouped_names_stay_text_and_a_damaged_file_spoils_nothing(command, server, tmp_path):
    (tmp_path / "rangesvc.1.0.live").write_text("damaged")
    code, out, err = command("where")
    assert (code, err.count("\n"), "\x1b" in out) == (0, 1, False)
    assert r"50 tasks, the longest: [red]\x1b[2J\nx" in out
    assert command("where", server.pid)[2] == ""


def test_a_process_with_nothing_open_is_shown(command, tmp_path):
    program = "import rangesvc\nwith rangesvc.annotate('a'): pass\nprint(flush=True), input()"
    with running(tmp_path, program) as (child, _):
        assert command("where")[1].startswith(f"Process {child.pid} (python) in no range for ")


@pytest.mark.parametrize("fate", [0, signal.SIGSTOP, signal.SIGKILL], ids=["running", "stopped", "dead"])
def test_ranks_that_were_started_one_by_one_are_a_job(command, tmp_path, fate):
    with (
        running(tmp_path, RANK, RANK="0", WORLD_SIZE="2") as (first, _),
        running(tmp_path, RANK, RANK="1", WORLD_SIZE="2") as (second, _),
    ):
        for child in (first, second):
            child.send_signal(fate)
        deadline = time.monotonic() + 30
        while "for rank 1" not in (out := command("where")[1]):
            assert time.monotonic() < deadline, out
            time.sleep(0.1)
        assert "in step/fetch" in out.splitlines()[0].partition("; rank 1")[2]


def test_a_dask_clusters_host_is_asked_once(command, server, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "rangesvc.1.0.live").write_text("damaged")
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **loopback) as cluster:
        code, out, err = command("where", "--json", "--scheduler", cluster.scheduler_address)
    assert (code, err.count("rangesvc.1.0.live")) == (0, 1)
    assert [each["pid"] for each in json.loads(out)["processes"]] == [server.pid]


def test_top_prints_one_table_into_a_pipe(command, server):
    code, out, _ = command("top", "--interval", 0.1)
    (row,) = (line.split() for line in out.splitlines() if line.startswith("warm up"))
    assert (code, row[2:4], "\x1b" in out) == (0, ["0.0", "20"], False)


def test_top_refreshes_in_a_terminal_until_it_is_interrupted(command, server):
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    arguments = [sys.executable, "-m", "rangesvc", "top", "--interval", "0.1"]
    with open(screen, "rb", 0) as shown, subprocess.Popen(arguments, stdout=terminal, env=environment) as top:
        os.close(terminal)
        text = b""
        while text.count(b"warm up") < 3:
            text += shown.read(4096)
        top.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # a pty's end
            shown.readall()
    assert (top.returncode, b"\x1b[2J" in text, rb"[red]\x1b[2J\nx" in text) == (0, False, True)


def test_the_totals_open_as_a_summary(command, server, tmp_path):
    saved = tmp_path / "now.json"
    saved.write_text(command("top", "--json")[1])
    rows = {row["path"][-1]: row for row in json.loads(command("summary", saved, "--json")[1])["ranges"]}
    assert (rows["warm up"]["count"], rows["query"]["unfinished"]) == (20, 50)
    assert 0 < rows["warm up"]["cpu_p50_ns"] <= rows["warm up"]["cpu_max_ns"]
    assert command("diff", saved, saved)[0] == 0
    assert "live totals" in command("explain", saved)[1]


def test_doctor_counts_the_live_processes(command, server, monkeypatch):
    report = json.loads(command("doctor", "--json")[1])
    assert report["live"]["processes"] == {"running": 1, "stopped": 0, "dead": 0}
    assert "live" in report["auto"]
    monkeypatch.setenv("RANGE_BACKEND", "noop")
    assert "Add live to RANGE_BACKEND" in command("doctor")[1]
