"""Invented jobs. The README's screenshot shows what `python -m tests.render.jobs FOLDER` writes."""

import random
import sys
from pathlib import Path

from rangesvc.trace.summary._schema import Gpu, Range, RankSeries, Source, Spread, Step, Straggler, Summary
from tests.trace.summaries import launch, span, write

SLOW_RANK, SLOW_PATH = 5, "forward/layer2/attention"
_LAYERS = {f"layer{at}": {"attention": 2600, "mlp": 3400} for at in range(4)}
_MODEL = {
    "forward": {"embed": 900, **_LAYERS, "head": 2200},
    "backward": {name: {"attention": 4300, "mlp": 5600} for name in reversed(_LAYERS)},
    "all_reduce": 3000,
    "optimizer": 4100,
}
_DELAY_US = 9000


def write_training_job(folder, ranks=8, steps=6):
    """A transformer on GPUs, in which all ranks wait for one slow attention."""
    folder.mkdir(exist_ok=True)
    noise = random.Random(0)
    for rank in range(ranks):
        events, now = [], 0
        for _ in range(steps):
            now = _run(events, ("step",), _MODEL, now, rank, noise)
        write(folder / f"rank{rank}.json", events)
    return folder


def _run(events, path, content, start, rank, noise):
    now = start + 10
    if isinstance(content, dict):
        for name, inner in content.items():
            now = _run(events, (*path, name), inner, now, rank, noise)
    else:
        waits = path[-1] == "all_reduce"
        late = rank != SLOW_RANK if waits else rank == SLOW_RANK and "/".join(path[1:]) == SLOW_PATH
        us = round(content * noise.uniform(0.97, 1.03)) + _DELAY_US * late
        events += launch(
            now, "ncclDevKernel_AllReduce_Sum_f32" if waits else f"{path[-1]}_kernel", now + 5, us
        )
        now += us + 10
    events += span(path[-1], start, now - start)
    return now + 5


def huge_summary():
    """10,000 ranges on 1,000 ranks. Rank 777 is slow in block42/op7."""
    ranks = list(range(1000))
    even = RankSeries(ranks, [1] * 1000, [1000] * 1000, [0] * 1000, [0] * 1000)
    uneven = RankSeries(ranks, even.count, [1000 + 900 * (r == 777) for r in ranks], [0] * 1000, [0] * 1000)
    straggler = Straggler(777, ("block42", "op7"), 90, "work")
    spread = Spread("cpu_ns", 1000, 1000, 1000, 0)
    rows = []
    for block in range(100):
        rows.append(Range((f"block{block}",), 1000, 99 * 10**6, by_rank=even, ranks=spread))
        for op in range(99):
            by_rank = uneven if (block, op) == (42, 7) else even
            rows.append(
                Range((f"block{block}", f"op{op}"), 1000, 10**6, 10**6, by_rank=by_rank, ranks=spread)
            )
    return Summary(
        ranges=rows,
        gpu=Gpu(),
        steps=[Step(rank, at, 10**6, 0, None, 10**6, False) for rank in ranks for at in range(10)],
        sources=[Source(f"rank{rank}.json", "rangesvc", rank, rank) for rank in ranks],
        straggler=straggler,
        stragglers=[straggler],
    )


if __name__ == "__main__":
    write_training_job(Path(sys.argv[1]))
