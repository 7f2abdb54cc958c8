"""The NVTX backend under the real Nsight Systems."""

import pytest

from tests.witnesses import nsight
from tests.witnesses.contract import THREE_STEPS

nvtx = pytest.importorskip("nvtx")

WINDOW_OPTIONS = ["-c", "nvtx", "-p", "window@rangesvc", "--capture-range-end=stop"]


def test_auto_finds_nsys_and_every_attribute_is_in_the_export(run_python, nsys, tmp_path):
    program = """
        import rangesvc
        from rangesvc.backends.nvtx import Annotator
        with rangesvc.annotate("read 層 %s", color=0xFF123456, domain="io", category="disk", payload=7):
            rangesvc.mark("ratio", payload=0.25)
        print("tool:", Annotator.detect_tool())
    """
    assert "tool: nsys" in run_python(program, prefix=nsight.command(nsys)).stdout
    read, ratio = nsight.events(tmp_path)
    assert (read["name"], read["domain"], read["int64Value"]) == ("read 層 %s", "io", 7)
    assert read["color"] == 0xFF123456
    categories = nsight.query(tmp_path, "SELECT category, text FROM NVTX_EVENTS WHERE eventType = 33")
    assert categories == [{"category": read["category"], "text": "disk"}]
    assert (ratio["eventType"], ratio["doubleValue"]) == (nsight.MARK, 0.25)


@pytest.mark.parametrize(("steps", "inside"), [("1:2", [1]), (":2", [0, 1]), ("1:", [1, 2])])
def test_nsys_captures_the_window_of_steps_alone(run_python, nsys, tmp_path, steps, inside):
    # These marks bypass our own filter, so only nsys can have left them out.
    program = """
        import nvtx, rangesvc
        for index in rangesvc.steps(range(3)):
            with rangesvc.annotate("work"):
                nvtx.mark(f"raw {index}")
        print("ran to the end")
    """
    prefix = nsight.command(nsys, *WINDOW_OPTIONS, env={"RANGE_STEPS": steps})
    assert "ran to the end" in run_python(program, prefix=prefix).stdout
    assert [mark["name"] for mark in nsight.events(tmp_path, nsight.MARK)] == [f"raw {i}" for i in inside]
    assert nsight.paths(tmp_path).count("step/work") == len(inside)


def test_a_window_needs_no_capture_options(run_python, nsys, tmp_path):
    run_python(THREE_STEPS, prefix=nsight.command(nsys, env={"RANGE_STEPS": "1:2"}))
    assert nsight.paths(tmp_path) == ["step", "step/fetch", "step/work 1"]


def test_other_domains_are_heard_when_nsys_excludes_the_default(run_python, nsys, tmp_path):
    program = "import rangesvc; rangesvc.mark('dropped'); rangesvc.mark('kept', domain='io')"
    run_python(program, prefix=nsight.command(nsys, "--nvtx-domain-exclude=default"))
    assert [event["name"] for event in nsight.events(tmp_path)] == ["kept"]


def test_interleaved_tasks_each_get_their_own_end(run_python, nsys, tmp_path):
    program = """
        import asyncio, rangesvc

        async def task(name, turns):
            with rangesvc.annotate(name):
                for _ in range(turns):
                    await asyncio.sleep(0)

        async def main():
            await asyncio.gather(task("short", 1), task("long", 5))

        asyncio.run(main())
    """
    run_python(program, prefix=nsight.command(nsys))
    short, long = nsight.events(tmp_path, nsight.STARTED)
    assert (short["name"], long["name"]) == ("short", "long")
    assert short["start"] < long["start"] < short["end"] < long["end"]


def test_counter_samples_are_in_the_export(run_python, nsys, tmp_path):
    if not hasattr(nvtx.Domain, "get_counter"):
        pytest.skip("this nvtx has no counters")
    program = "import rangesvc; rangesvc.counter('loss', 2); rangesvc.counter('loss', 1.5)"
    run_python(program, prefix=nsight.command(nsys))
    sql = """
        SELECT value AS name, doubleVal FROM GENERIC_EVENT_DATA JOIN GENERIC_EVENTS USING (genericEventId)
        JOIN GENERIC_EVENT_TYPES USING (typeId) JOIN StringIds ON id = nameId ORDER BY timestamp
    """
    assert [tuple(row.values()) for row in nsight.query(tmp_path, sql)] == [("loss", 2), ("loss", 1.5)]
