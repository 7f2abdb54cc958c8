"""`watch --slow`."""

import signal
from pathlib import Path

import pytest

from rangesvc.cli import main
from rangesvc.live import LiveFile, find_files
from rangesvc.live.dump import take_snapshot, write_recording
from rangesvc.live.watch import DumpFolder, Limit, SlowRanges, _slow
from rangesvc.trace import summarise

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


def test_what_was_slow_before_it_began_is_not_found_though_its_process_died_in_it(host):
    host.start('with annotate("request"): pass\nwith annotate("request"): spin(1); pause()').die()
    file = host.enter_context(LiveFile(*find_files(host.live)))
    counts = []
    for from_its_start in (False, True):
        finder = SlowRanges(file, [Limit("request", 1)], from_its_start)
        for _ in range(2):
            finder.poll()
        counts.append(finder.take()[1])
    assert counts == [0, 2]


def test_the_overwritten_steps_after_a_slow_one_are_not_time_between_steps(host):
    program = host.start("""
    for number in rangesvc.steps(range(30)):
        spin(1000)
        time.sleep(0.01)
        if number == 1:
            pause()
    pause()
    """)
    file = host.enter_context(LiveFile(*find_files(host.live)))
    finder = SlowRanges(file, [Limit("step", 1)], from_its_start=True)
    finder.poll()
    program.go_on().until_paused()
    with (path := host.folder / "dump.json").open("wb") as output:
        write_recording([take_snapshot(file, {}, [each.kept for each in finder.take()[0]])], output.write)
    summary = summarise([path])
    assert summary.steps[0].number == 0 and summary.steps[1].number > 20
    assert (summary.budget.period_ns[0], summary.budget.between_ns[0]) == (summary.steps[0].cpu_ns, 0)
    assert summary.budget.pace_ns[0] == summary.steps[0].cpu_ns
