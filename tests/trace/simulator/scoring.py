"""Holds the verdicts on a simulated job against what was planted in it."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from rangesvc.trace import Listener, compare, summarise
from tests.trace.simulator.files import write_run
from tests.trace.simulator.scenario import draw
from tests.trace.simulator.training import Run, sized

TWINS_LIMIT_PERCENT = 10


class Quiet(Listener):
    def note(self, message):
        """A killed job has notes on every file."""


class Score:
    def __init__(self):
        self.counts = Counter()
        #: Sentences, each with its seed.
        self.wrong, self.missed, self.wrong_gates = [], [], []
        self._baseline = {}

    def add(self, seed, folder):
        self._seed, job = seed, sized(draw(seed))
        run = Run(job, noise=seed)
        summary = _summarised(run, folder / "after")
        self._judge_stragglers(job, summary)
        if not job.ending:
            if job.healthy() not in self._baseline:
                twin = Run(job.healthy(), noise="before")
                self._baseline = {job.healthy(): (twin.step_us, _summarised(twin, folder / "before"))}
            step_us, before = self._baseline[job.healthy()]
            self._judge_gate(job, before, summary, 100 * (run.step_us / step_us - 1))
        return summary

    def _judge_stragglers(self, job, summary):
        planted = {plant.rank: plant for plant in job.plants}
        named = set()
        for found in summary.stragglers:
            plant = planted.get(found.rank)
            fault = _fault(job, plant, found) if plant else "nothing was planted there"
            if fault:
                self.wrong.append(f"seed {self._seed}: {fault}: {found}")
            elif found.path[-1:] == _true_range(job, plant):
                named.add(found.rank)
        group = "hangs" if job.ending == "hang" else "GPU causes" if job.gpu else "CPU causes"
        self.counts.update({"jobs": 1, group: len(planted), f"{group} named": len(named)})
        for rank in planted.keys() - named:
            self.missed.append(f"seed {self._seed}, {group}: {planted[rank]}: {summary.straggler_doubt}")
        if planted and not summary.stragglers and not summary.straggler_doubt:
            self.wrong.append(f"seed {self._seed}: all is said to be well, despite {job.plants}")

    def _judge_gate(self, job, before, after, change_percent):
        limit, right = (change_percent / 2, "failed") if job.plants else (TWINS_LIMIT_PERCENT, "passed")
        verdict = compare(before, after, fail_over=f"{limit:.3f}%", listener=Quiet()).verdict
        self.counts[f"gates to be {right}"] += 1
        if verdict != right:
            self.wrong_gates.append(
                f"seed {self._seed}: {verdict} at {limit:.1f}%, for {change_percent:+.1f}%"
            )


def _summarised(run, folder):
    return summarise(write_run(run, folder), jobs=1, kernels=0, listener=Quiet())


def _true_range(job, plant):
    if plant.where == "fetch" and job.marking == "after, unnamed":
        return ()
    return (f"stage{plant.rank}" if plant.where == "stage" else plant.where,)


def _fault(job, plant, found):
    """A range round the true one is vague, and no fault."""
    round_it = {"step", "ProfilerStep"} | ({"forward"} if plant.where.startswith("layer") else set())
    if not set(found.path) <= round_it | set(_true_range(job, plant)):
        return f"the range is {plant.where}"
    if found.hung != (job.ending == "hang"):
        return "it is wrong about a hang"
    kind = {"kernel": "compute", "copy": "copy", "host": "starved" if job.gpu else "host"}[plant.part]
    return None if found.hung or found.kind == kind else f"the kind is {kind}"


def score(seeds):
    total = Score()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            total.add(seed, Path(folder))
    return total


if __name__ == "__main__":
    result = score(range(int(sys.argv[1]), int(sys.argv[2]) + 1))
    for heading in ("missed", "wrong", "wrong_gates"):
        print(f"{heading}: {len(getattr(result, heading))}", *getattr(result, heading), sep="\n  ")
    print(dict(result.counts))
