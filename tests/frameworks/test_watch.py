"""`watch` as processes come and go and things go wrong. These take seconds each."""

import os
import signal
import time

import pytest

from rangesvc.trace import explain, summarise
from tests.live.programs import HUNG_RANK, eventually
from tests.live.watch.test_slow import OUTLASTS_THE_RING, SERVER, slowest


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


def test_each_hang_gets_one_dump_and_what_where_says(host):
    ranks = host.job(HUNG_RANK.replace("number == 3", "number in (3, 6)"), 3)
    watch = host.watch("--hang", "1.2s", "--every", "1ms", "--port", "0")
    for step in (3, 6):
        said, path = watch.next_dump()
        assert said.startswith("Hang: no progress for ")
        assert "rank 1 in step/fetch for" in said and "The others wait for rank 1." in said
        assert explain([path]).headline.startswith(
            'The job stopped while the others waited for rank 1, which is in "step/fetch".'
        )
        assert watch.samples()["rangesvc_step", "1"] == step
        time.sleep(0.7)
        assert watch.samples()["rangesvc_stalled_seconds", "0"] > 1.2
        for rank in ranks:
            rank.go_on().until_paused()
    assert watch.samples()["rangesvc_dumps_total", "hang"] == 2
    assert watch.end() == []
    assert len(os.listdir(host.dumps)) == 2
