"""Runs a scenario's training loop on every rank."""

import random
from contextlib import nullcontext
from dataclasses import replace

from tests.trace.simulator.cluster import Rank, annotate, collective_on_gpus, collective_on_hosts
from tests.trace.simulator.scenario import LAYERS

MICROBATCHES = 3
#: The steps before this one may be a warm-up.
SETTLED = 2


class Run:
    """`noise` seeds the jitter, so two runs of one scenario are twins. With None there is no jitter."""

    def __init__(self, scenario, noise):
        self.job, self._noise = (
            scenario,
            None if noise is None else random.Random(f"{scenario.family} {noise}"),
        )
        machine, self._pauses = (random.Random(f"{name} {scenario.family}") for name in ("machine", "pauses"))
        self.ranks = [
            Rank(1000 + machine.uniform(0, 3 * scenario.layer_us), scenario.queue_depth)
            for _ in range(scenario.ranks)
        ]
        self._speed = [machine.uniform(0.99, 1.01) for _ in self.ranks]
        self._cold_rank = machine.randrange(scenario.ranks)
        #: When the job had finished each step.
        self.finished = []
        for self._step in range(scenario.steps):
            self._iterate()
            self.finished.append(max(max(rank.now, *rank.free.values()) for rank in self.ranks))

    @property
    def step_us(self):
        """The mean after the warm-up."""
        return (self.finished[-1] - self.finished[SETTLED - 1]) / (self.job.steps - SETTLED)

    def _us(self, number, part, where, share):
        us = share * self.job.layer_us * self._speed[number]
        if self._noise:
            us *= self._noise.lognormvariate(0, self.job.jitter * (2 if part == "host" else 1))
        if part == "host" and self.job.hiccups and self._pauses.random() < 0.03 / self.job.ranks:
            us += self._pauses.uniform(0.5, 3) * self.job.layer_us  # to collect garbage
        for plant in self.job.plants:
            if (plant.rank, plant.part, plant.where) == (number, part, where) and self._step in plant.steps:
                us += plant.us
        return us

    def _work(self, where, share, numbers=None):
        for number in numbers or range(self.job.ranks):
            rank = self.ranks[number]
            rank.now += self._us(number, "host", where, share * (self.job.host_share if self.job.gpu else 1))
            if self.job.gpu:
                rank.kernel(f"{where}_kernel", self._us(number, "kernel", where, share))

    def _iterate(self):
        job, ranks = self.job, self.ranks
        if job.marking != "round":
            self._fetch()
        name = "step" if job.is_recording else f"ProfilerStep#{self._step}"
        with annotate(ranks, name, self._step):
            if job.marking == "round":
                self._fetch()
            self._disturb()
            if job.is_pipeline:
                self._pipeline()
            else:
                self._data_parallel()
            with annotate(ranks, "optimizer"):
                self._work("optimizer", 0.5)
            if job.gpu and job.syncs == "loss":
                for rank in ranks:
                    rank.synchronize()
            if self._step == job.checkpoint_step:
                with annotate(ranks[:1], "checkpoint"):
                    ranks[0].now += 30 * job.layer_us

    def _fetch(self):
        with nullcontext() if self.job.marking == "after, unnamed" else annotate(self.ranks, "fetch"):
            for number, rank in enumerate(self.ranks):
                rank.now += self._us(number, "host", "fetch", 0.3)

    def _disturb(self):
        """One rank compiles at the start."""
        if self._step < self.job.warm_up_steps:
            self.ranks[self._cold_rank].now += 20 * self.job.layer_us

    def _data_parallel(self):
        job, ranks = self.job, self.ranks
        if job.gpu:
            with annotate(ranks, "to_device"):
                for number, rank in enumerate(ranks):
                    rank.copy(self._us(number, "copy", "to_device", 0.2))
                    if job.syncs == "copy":
                        rank.synchronize()
        with annotate(ranks, "forward"):
            self._wait_in("forward")
            for layer in LAYERS:
                with annotate(ranks, layer):
                    self._work(layer, 1)
        with annotate(ranks, "backward"):
            for last, where in enumerate(("backward", "embedding backward")):
                self._work(where, 2)
                if job.gpu and (job.overlaps or last):
                    collective_on_gpus(ranks, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", 0.6 * job.layer_us)
            for rank in ranks:
                rank.join_streams()
            for place in ("DDP.wait", "gloo", "backward"):
                self._wait_in(place)
        self._wait_in("all_reduce")
        self._wait_in("step")

    def _wait_in(self, place):
        if not self.job.gpu and place == self.job.waits_in:
            with annotate(self.ranks, place) if place in ("DDP.wait", "all_reduce") else nullcontext():
                worker_range = "gloo:all_reduce" if place == "gloo" else None
                collective_on_hosts(self.ranks, 0.4 * self.job.layer_us, worker_range)

    def _pipeline(self):
        """Equal stages. Every microbatch goes forward, and then every one goes backward."""
        stages = list(range(self.job.ranks))
        for name, order in (("stage", stages), ("gradients of stage", stages[::-1])):
            for _ in range(MICROBATCHES):
                for stage, following in zip(order, [*order[1:], None], strict=True):
                    with annotate([self.ranks[stage]], f"{name}{stage}"):
                        self._work(name, 1, [stage])
                    if following is not None:
                        self._pass_on([self.ranks[stage], self.ranks[following]])

    def _pass_on(self, pair):
        us = 0.02 * self.job.layer_us
        with annotate(pair, "send_recv"):
            if self.job.gpu:
                collective_on_gpus(pair, "ncclDevKernel_SendRecv", us)
                for rank in pair:
                    rank.join_streams()
            else:
                collective_on_hosts(pair, us)


def sized(scenario):
    """Lengthens each plant until it has its cost. A host's lead, or an overlap, absorbs a short delay."""
    healthy = Run(scenario.healthy(), None).step_us
    plants = []
    for plant in scenario.plants:
        affected = sum(step >= SETTLED for step in plant.steps) / (scenario.steps - SETTLED)
        missing = plant.cost * healthy
        while missing > 0.02 * healthy:
            plant = replace(
                plant, us=plant.us + max(missing, 0.1 * healthy) / (6 if scenario.is_pipeline else 1)
            )
            added = Run(replace(scenario, plants=(plant,)), None).step_us - healthy
            missing = plant.cost * healthy - added / affected
        plants.append(plant)
    return replace(scenario, plants=tuple(plants))
