"""`rangesvc dump`, read back as any recording is."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from rangesvc.cli import main
from rangesvc.live import LiveFile, find_files
from rangesvc.live.where import look, where
from rangesvc.trace import compare, explain, summarise
from tests import perfetto
from tests.live.programs import HUNG_RANK

EVERY_KIND = """
import concurrent.futures

async def query(name):
    with annotate(name):
        await asyncio.sleep(0.001)

def render():
    with annotate("render"):
        spin(2)

async def request(number):
    with annotate("request", payload=number):
        await asyncio.gather(query("db"), query("cache"))
        await asyncio.to_thread(render)

async def serve():
    await asyncio.gather(*map(request, range(5)))

def batches():
    for number in range(4):
        spin(1, "read")
        yield number

asyncio.run(serve())
with concurrent.futures.ThreadPoolExecutor(1, "closer") as pool:
    for number in rangesvc.steps(batches()):
        elsewhere, here = rangesvc.start_range("queued"), rangesvc.start_range("held")
        spin(3, 'a "name"\\n\\u00e9')
        rangesvc.end_range(here)
        spin(1)
        pool.submit(rangesvc.end_range, elsewhere).result()
        pool.submit(render).result()
with annotate("left open"), annotate("inner"):
    pause()
    os._exit(0)
"""

STEPS_PAST_THE_EDGE = """
with annotate("epoch"):
    for number in rangesvc.steps(range(40)):
        with annotate("forward"):
            spin(500)
            time.sleep(0.001)
        with annotate("backward"):
            spin(500)
    pause()
"""


def dump(host, *arguments, name="dump.json"):
    assert main(["dump", *map(str, arguments), "-o", str(host.folder / name)]) == 0
    return str(host.folder / name)


def rows(path, **options):
    return {"/".join(row.path): row for row in summarise([path], **options).ranges}


def test_it_agrees_with_the_recorder_on_the_same_run(host):
    program = host.start(EVERY_KIND, RANGE_OUTPUT="recorded.json", RANK=3)
    path, recording = dump(host, name="dump.json.gz"), str(host.folder / "recorded.json")
    program.go_on().wait()
    dumped, recorded = rows(path), rows(recording)
    assert {"request/render/tick", "step/held", "left open/inner"} < dumped.keys()
    assert {key: (row.count, row.unfinished) for key, row in dumped.items()} == {
        key: (row.count, row.unfinished) for key, row in recorded.items()
    }
    (source,) = (summary := summarise([path])).sources
    assert (source.rank, source.pid) == (3, program.pid)
    assert [step.number for step in summary.steps] == [step.number for step in summarise([recording]).steps]
    assert not summary.skipped and not summary.warnings


def test_its_sums_are_exactly_the_files_totals(host):
    host.start(STEPS_PAST_THE_EDGE.replace("range(40)", "range(3)"))
    with LiveFile(*find_files(host.live)) as file:
        totals = {"/".join(row.path): (row.count, row.total_ns) for row in file.totals() if row.count}
    assert totals == {
        key: (row.count, row.cpu_ns) for key, row in rows(dump(host)).items() if not row.unfinished
    }


def test_perfetto_the_report_and_diff_read_a_dump_of_several_processes(host):
    pytest.importorskip("plotly")
    pids = [each.pid for each in host.job(EVERY_KIND, 2)]
    path = dump(host)
    assert main(["report", path, "-o", str(host.folder / "report.html")]) == 0
    assert compare(path, path, fail_over=5).verdict != "failed"
    errors, requests, threads, titles = perfetto.query(
        path,
        perfetto.IMPORT_ERRORS,
        "select count(*) as n from slice where name = 'request' and dur > 0",
        "select count(*) as n from thread where name = 'closer_0'",
        "select pid, name from process where name is not null order by name",
    )
    assert (errors, requests, threads) == ([], [{"n": 10}], [{"n": 2}])
    assert titles == [{"pid": pid, "name": f"python (rank {rank})"} for rank, pid in enumerate(pids)]


def test_a_step_that_the_edge_cuts_is_left_out_and_the_range_round_it_gets_no_false_self_time(host, capsys):
    host.start(STEPS_PAST_THE_EDGE)
    found = rows(path := dump(host))
    steps = found["epoch/step"].count
    assert 3 < steps < 10
    assert found["epoch/step/forward/tick"].count == found["epoch/step/backward/tick"].count == 500 * steps
    assert [key for key in found if "(overwritten)" in key] == ["epoch/(overwritten)"]
    events = json.loads(Path(path).read_text())
    first = min(event["ts"] for event in events if event.get("name") == "step")
    (epoch,) = [event["ts"] for event in events if event.get("name") == "epoch"]
    assert found["epoch/(overwritten)"].cpu_ns > 30 * 10**6  # the sleeps of the steps that have gone
    assert found["epoch/(overwritten)"].cpu_ns <= (first - epoch) * 1000
    assert [step.number for step in summarise([path]).steps] == list(range(40 - steps, 40))
    assert "overwritten" not in explain([path]).headline
    assert "It has every range of the last " in capsys.readouterr().out


def test_a_request_whose_first_children_have_gone_keeps_its_length_and_not_their_time(host):
    host.start("""
    async def request():
        with annotate("request"):
            with annotate("db"):
                time.sleep(0.2)
            spin(20_000)
    asyncio.run(request())
    pause()
    """)
    found = rows(dump(host))
    assert found.keys() == {"request", "request/(overwritten)", "request/tick"}
    assert found["request"].count == 1
    assert found["request"].cpu_ns > found["request/(overwritten)"].cpu_ns > 200 * 10**6


def test_a_task_that_outlives_its_overwritten_parent_leaves_the_other_requests_as_they_are(host):
    host.start("""
    async def background():
        with annotate("background"):
            await asyncio.Event().wait()
    async def serve():
        with annotate("request"):
            task = asyncio.create_task(background())
            await asyncio.sleep(0)
        spin(20_000, "request")
        pause()
    asyncio.run(serve())
    """)
    summary = summarise([path := dump(host)], slowest=1, of="request")
    assert {key: row.count for key, row in rows(path).items() if key != "request"} == {
        "(overwritten)": 0,
        "(overwritten)/background": 1,
    }
    assert len(summary.slowest) == 1 and not summary.warnings


def test_with_no_steps_explain_and_diff_count_only_the_time_that_the_dump_has_whole(host):
    program = host.start("""
    with annotate("serve"):
        while True:
            spin(1, "request")
            time.sleep(1)
            spin(20_000, "request")
            pause()
    """)
    before = dump(host, name="before.json")
    program.go_on().until_paused()
    after = dump(host, name="after.json")
    explanation = explain([after])
    assert explanation.period_ns < rows(after)["serve"].cpu_ns - 2 * 10**9
    assert "overwritten" not in explanation.headline
    changes = compare(before, after, fail_over=5).ranges
    assert [each.path for each in changes if each.regression and each.path != ("serve", "request")] == []


@pytest.mark.parametrize("fate", ["running", "stopped", "dead", "one dead", "busy thread"])
def test_explain_names_the_rank_and_range_that_where_does(host, fate):
    busy = "threading.Thread(target=spin, args=[20_000]).start(); time.sleep(0.5); pause()"
    ranks = host.job(HUNG_RANK.replace("pause()", busy) if fate == "busy thread" else HUNG_RANK, 3)
    if fate not in ("stopped", "dead"):
        time.sleep(1.2)
    for rank in {"dead": ranks, "one dead": ranks[1:2]}.get(fate, ()):
        rank.die()
    for rank in ranks if fate == "stopped" else ():
        rank.send_signal(signal.SIGSTOP)
        time.sleep(0.1)
    files = [host.enter_context(LiveFile(path)) for path in find_files(host.live)]
    assert where(map(look, files)).suspects == [1]
    assert explain([dump(host)]).headline.startswith(
        'The job stopped while the others waited for rank 1, which is in "step/fetch".'
    )


def test_each_process_keeps_its_own_rank_and_pid_though_pids_repeat(host):
    plain, ranked = host.start("spin(2); pause()"), host.start("spin(3); pause()", RANK=5)
    (path,) = host.live.glob(f"rangesvc.{plain.pid}.*")
    shutil.copy(path, host.live / f"rangesvc.{plain.pid}.copy.live")
    sources = summarise([dump(host)]).sources
    assert sorted((each.pid, each.rank or -1) for each in sources) == sorted(
        [(plain.pid, -1), (plain.pid, -1), (ranked.pid, 5)]
    )
    assert rows(dump(host, ranked.pid))["tick"].count == 3


def test_a_dead_job_is_not_added_to_the_one_that_replaced_it(host, capsys):
    for rank in (earlier := host.job("spin(5); pause()", 2)):
        rank.die()
    time.sleep(0.05)
    host.job("spin(1); pause()", 2)
    assert rows(dump(host))["tick"].count == 2
    assert f"give their PIDs: {earlier[0].pid} {earlier[1].pid}" in capsys.readouterr().err
    assert rows(dump(host, *(each.pid for each in earlier)))["tick"].count == 10


def test_a_process_that_runs_flat_out_gives_only_whole_steps(host):
    host.start("""
    spin(1, "start")
    print(flush=True)
    for _ in rangesvc.steps(iter(int, 1)):
        with annotate("forward"):
            spin(10)
    """)
    for _ in range(5):
        found = rows(dump(host))
        found.pop("start", None)
        assert found.keys() <= {"step", "step/fetch", "step/forward", "step/forward/tick"}
        if ticks := found.get("step/forward/tick"):
            assert set(ticks.by_step.count[:-1]) <= {10}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["1", "-o", "out.json"], "no live file of process 1"),
        (["-o", "missing/out.json"], "cannot write missing/out.json: No such file"),
        (["-o", "live"], "not a regular file"),
        (["-o", "live/a.live"], "the name of a live file"),
    ],
)
def test_bad_input_gets_one_line_and_no_file(host, capsys, monkeypatch, arguments, cause):
    host.start("spin(1); pause()")
    monkeypatch.chdir(host.folder)
    assert main(["dump", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [each.name for each in host.folder.iterdir()] == ["live"]


def test_ranks_whose_wait_ended_in_an_error_and_a_brief_clean_up_still_waited(host):
    ranks = host.job(
        HUNG_RANK.replace("\npause()", "\n    if number == 3:\n        spin(1, 'clean up'); pause()"), 3
    )
    time.sleep(1.2)
    for rank in ranks[0], ranks[2]:
        rank.go_on().until_paused()
    for rank in ranks:
        rank.die()
    assert explain([dump(host)]).headline.startswith("The job stopped while the others waited for rank 1,")
