"""A notebook's cells behave as a script does."""

import os
from pathlib import Path

from jupyter_client.manager import start_new_kernel

from tests.frameworks.recorded import counts, rows_of

CELLS = [
    """
import asyncio, rangesvc
from rangesvc import annotate
from tests.runtime.vendor import Vendor
vendor = Vendor()
rangesvc.configure(backend=[vendor, "trace"])

@annotate("db")
async def db():
    await asyncio.sleep(0.01)

async def background():
    with annotate("background"):
        await wake.wait()
    await db()

wake = asyncio.Event()
task = asyncio.create_task(background())
""",
    "await asyncio.sleep(0)",
    "rangesvc.push_range('outer')",
    "with annotate('inner'): pass",
    """
with annotate("awaits"):
    await asyncio.gather(db(), db())
    await db()
    await asyncio.to_thread(annotate("thread")(len), "")
rangesvc.push_range("pushed")
""",
    "with annotate('last'): pass",
    "rangesvc.pop_range(); rangesvc.pop_range()",
    "with annotate('unrelated'): wake.set(); await task",
    """
vendor.assert_balanced()
started = {call for call in vendor.calls if call.startswith(("start", "mark"))}
assert started == {"start background", "start db"}, started
rangesvc.configure(backend="noop")
""",
]


def test_cells_share_a_stack_and_the_tasks_that_they_start_do_not(run_python, tmp_path):
    path, root = tmp_path / "ranges.json", Path(__file__).parents[2]
    variables = {"RANGE_OUTPUT": str(path), "PYTHONPATH": str(root), "IPYTHONDIR": str(tmp_path)}
    manager, client = start_new_kernel(env=os.environ | variables, cwd=tmp_path)
    try:
        for cell in CELLS:
            reply = client.execute_interactive(cell, timeout=120)["content"]
            assert reply["status"] == "ok", reply
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    once = "background db unrelated outer outer/inner outer/awaits outer/awaits/thread outer/pushed"
    expected = dict.fromkeys([*once.split(), "outer/pushed/last"], 1) | {"outer/awaits/db": 3}
    assert counts(rows_of(run_python, path)) == expected
