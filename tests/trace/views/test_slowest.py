"""Single instances, with --slowest."""

import json
import subprocess
import sys

from rangesvc.cli import main
from rangesvc.trace import summarise
from tests.trace.summaries import launch, span, write

US = 1000
SERVER = """
import asyncio
from rangesvc import annotate

async def handle(number, others):
    with annotate("request", args={"id": number}):
        with annotate("query"):
            await asyncio.sleep(0)
        if number == 0:  # it begins first and ends last, so it is the slowest on any machine
            with annotate("retry"):
                await asyncio.gather(*others)

async def main():
    others = []
    first = asyncio.create_task(handle(0, others))
    others += [asyncio.create_task(handle(number, [])) for number in range(1, 400)]
    await first

asyncio.run(main())
"""


def test_one_slow_request_among_400_has_only_its_own_tree(tmp_path, capsys):
    recording = tmp_path / "server.json"
    environment = {"RANGE_BACKEND": "trace", "RANGE_OUTPUT": str(recording)}
    subprocess.run([sys.executable, "-c", SERVER], env=environment, check=True)
    assert main(["summary", str(recording), "--slowest", "2", "--of", "request", "--json"]) == 0
    first, second = json.loads(capsys.readouterr().out)["slowest"]
    assert first["args"] == {"id": 0}
    assert [(row["path"][-1], row["count"]) for row in first["ranges"]] == [
        ("request", 1),
        ("query", 1),
        ("retry", 1),
    ]
    assert [row["path"][-1] for row in second["ranges"]] == ["request", "query"]
    assert main(["summary", str(recording), "--slowest", "1"]) == 0
    assert capsys.readouterr().out.splitlines()[1] == "args: id=0"


def test_the_slowest_steps_come_from_all_files_by_gpu_or_cpu_time(tmp_path):
    write(tmp_path / "rank0.json", span("step", 0, 50), span("step", 60, 10))
    on_gpu = span("step", 100, 20), span("attend", 105, 5), launch(106, "gemm", 110, 90)
    write(tmp_path / "rank1.json", span("step", 0, 10), *on_gpu)
    first, second = summarise(tmp_path, slowest=2, jobs=1).slowest
    assert (first.rank, first.step, first.start_ns, first.gpu_ns) == (1, 1, 100 * US, 90 * US)
    assert [(row.path, row.gpu_self_ns) for row in first.ranges] == [
        (("step",), 0),
        (("step", "attend"), 90 * US),
    ]
    (alone,) = summarise(tmp_path, slowest=1, depth=1, jobs=1).slowest[0].ranges
    assert alone.gpu_self_ns == 90 * US
    assert (second.rank, second.cpu_ns) == (0, 50 * US)
    assert summarise(tmp_path, slowest=1, sort="cpu", jobs=1).slowest == [second]
