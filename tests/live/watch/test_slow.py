"""`watch --slow`."""

import os
import signal
import time
from pathlib import Path

import pytest

from rangesvc.cli import main
from rangesvc.live import LiveFile, find_files
from rangesvc.live.dump import take_snapshot
from rangesvc.live.watch import DumpFolder, Limit, SlowRanges, _slow
from rangesvc.trace import summarise
from tests.live.programs import eventually

SERVER = """
def request(seconds=0):
    with annotate("request"):
        with annotate("auth"):
            pass
        with annotate("db"):
            time.sleep(seconds)

spin(1)
while True:
    pause()
    request(0.5)
"""

# It stops after each part of a ring's worth of other work, so that a test decides when to look.
OUTLASTS_THE_RING = """
def others():
    thread = threading.Thread(target=spin, args=[3000, "other"])
    thread.start()
    thread.join()

spin(1)
pause()
with annotate("request"):
    with annotate("auth"):
        spin(3)
        time.sleep(0.05)
    for _ in range(4):
        pause()
        others()
pause()
"""


def slowest(path, of="request"):
    (instance,) = summarise([path], slowest=1, of=of).slowest
    return {"/".join(row.path): row for row in instance.ranges}


def test_a_slow_range_is_saved_with_its_children_and_named_as_text(host):
    program = host.start(SERVER.replace('"db"', '"db\\x1b[2J"'))
    watch = host.watch("--slow", "nothing=1ms", "--slow", "request/db*=400ms")
    program.go_on()
    said, path = watch.next_dump()
    assert said.startswith("Slow: request/db\\x1b[2J took ")
    assert said.endswith(f" in process {program.pid}, and its limit is 400.00 ms.")
    assert watch.end(signal.SIGINT) == []
    assert slowest(path).keys() == {"request", "request/auth", "request/db\x1b[2J"}
    assert watch.url is None


def test_those_that_come_too_soon_share_the_next_dump_which_the_end_does_not_lose(host):
    program = host.start(SERVER)
    program.go_on().until_paused()  # before watch began
    watch = host.watch("--slow", "request=400ms", "--every", "1h")
    program.go_on().until_paused()
    assert "more" not in watch.next_dump()[0]
    for _ in range(3):
        program.go_on().until_paused()
    assert len(os.listdir(host.dumps)) == 1
    said, saved = watch.end()
    assert said.endswith(" 2 more were slow.") and saved.startswith("Saved ")
    assert len(os.listdir(host.dumps)) == 2


@pytest.mark.parametrize("ending", ["exits", "is killed"])
def test_a_process_that_comes_later_and_goes_leaves_its_slow_range(host, ending):
    watch = host.watch("--slow", "request=300ms", "--port", "0", "--every", "1h")
    first = host.start(SERVER).go_on().until_paused()
    assert str(first.pid) in watch.next_dump()[0]
    second = host.start('with annotate("request"):\n spin(2); time.sleep(0.4); pause()')
    assert watch.samples()["rangesvc_open_seconds", "request", ""] > 0.3
    second.die() if ending == "is killed" else second.go_on().wait()
    said, saved = watch.end()
    assert ("when that died" in said) == (ending == "is killed")
    assert {row.path: row.count for row in summarise([saved.removeprefix("Saved ")]).ranges} == {
        ("request",): 1,
        ("request", "tick"): 2,
    }


@pytest.mark.parametrize("keeps_up", [True, False])
def test_children_are_copied_before_the_ring_loses_them(host, keeps_up):
    program = host.start(OUTLASTS_THE_RING)
    file = host.enter_context(LiveFile(*find_files(host.live)))
    finder = SlowRanges(file, [Limit("request", 10**7)], from_its_start=True)
    for _ in range(5):
        if keeps_up:
            finder.poll()
        program.go_on().until_paused()
    for _ in range(2):
        finder.poll()
    (slow,), count = finder.take()
    assert (count, slow.kept.is_whole) == (1, keeps_up)
    below = [
        each.path[1:] for each in take_snapshot(file, {}, [slow.kept]).ranges if each.path[0] == "request"
    ]
    assert below == ([(), ("auth",), *[("auth", "tick")] * 3] if keeps_up else [(), ("(overwritten)",)])


def test_what_is_copied_is_bounded_and_a_range_that_passes_the_bound_is_not_called_whole(host, monkeypatch):
    monkeypatch.setattr(_slow, "MOST_COPIED", 400)
    program = host.start('with annotate("request"):\n for _ in range(9): spin(150); pause()\npause()')
    finder = SlowRanges(host.enter_context(LiveFile(*find_files(host.live))), [Limit("request", 1)], True)
    for _ in range(9):
        finder.poll()
        program.go_on().until_paused()
    finder.poll()
    (slow,), _ = finder.take()
    assert len(slow.kept.below) <= 400 and not slow.kept.is_whole


def test_it_says_when_the_ring_outran_it(host):
    program = host.start(OUTLASTS_THE_RING)
    watch = host.watch("--slow", "request=10ms")
    watch.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, watch.pid, os.WSTOPPED)
    for _ in range(5):
        program.go_on().until_paused()
    watch.send_signal(signal.SIGCONT)
    said, path = watch.next_dump()
    assert "The ring outran it" in said
    assert slowest(path)["request/(overwritten)"].cpu_ns > 50 * 10**6


def test_it_outlives_damaged_files_and_a_folder_that_takes_nothing(host):
    program, victim = host.start(SERVER), host.start("spin(1); pause()")
    (host.live / "rangesvc.1.junk.live").write_text("junk")
    watch = host.watch("--slow", "request=400ms", "--every", "1ms")
    assert len(watch.early) == 1 and "not a live file" in watch.early[0]
    victim.die()
    os.truncate(*host.live.glob(f"rangesvc.{victim.pid}.*"), 4096)
    assert "a damaged live file" in watch.line()
    host.dumps.rmdir()
    host.dumps.write_text("")
    program.go_on().until_paused()
    assert "cannot save a dump in" in watch.line()
    time.sleep(0.2)
    host.dumps.unlink()
    said, path = watch.next_dump()
    assert said.startswith("Slow: request took") and "request/db" in slowest(path)
    assert watch.end() == []


def test_a_full_disk_gets_one_line_and_leaves_no_part_of_a_dump(host):
    program = host.start("spin(5000)\n" + SERVER)
    watch = host.watch("--slow", "request=400ms", prefix=["sh", "-c", 'ulimit -f 1; exec "$@"', "sh"])
    program.go_on()
    assert "File too large" in eventually(lambda: "cannot save" in (line := watch.line()) and line)
    watch.end()
    assert os.listdir(host.dumps) == []


def test_the_folder_loses_only_its_own_oldest_dumps_and_those_of_hangs_last(tmp_path):
    folder = DumpFolder(tmp_path, most_bytes=300)

    def save(reason, size=100):
        (path := folder.new_path(reason)).write_bytes(bytes(size))
        return path, folder.make_room_for(path)

    hang, _ = save("hang")
    others = [tmp_path / "slow-notes.json.gz", Path(f"{hang}.copy"), Path(str(hang)[:-8] + "2.json.gz")]
    for path in others:
        path.write_bytes(bytes(1000))
    slow = [save("slow")[0] for _ in range(4)]
    assert not save("slow", 301)[1]
    assert set(tmp_path.iterdir()) == {hang, *others, *slow[2:]}


@pytest.mark.parametrize(
    "options",
    [["--slow", "request"], ["--slow", "=1s"], ["--slow", "a=250"], ["--hang", "0s"], ["--port", "70000"]],
)
def test_a_bad_option_gets_one_line(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["watch", *options])
    (line,) = capsys.readouterr().err.splitlines()
    assert repr(options[1].rpartition("a=")[2]) in line
