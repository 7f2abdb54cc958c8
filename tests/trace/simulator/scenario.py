"""What a job is like, and what is planted in it."""

import random
from dataclasses import dataclass, replace

LAYERS = ("layer0", "layer1", "layer2")
FAMILY_SIZE = 5
FOREVER_US = 10**10


@dataclass(frozen=True)
class Plant:
    rank: int
    #: "host", "kernel" or "copy".
    part: str
    #: The innermost range. "fetch" stands for the loader, even where that has no range.
    where: str
    steps: tuple[int, ...]
    #: What it adds to each of those steps of the job, as a share of a healthy one.
    cost: float = 0
    us: float = 0


@dataclass(frozen=True)
class Scenario:
    family: int
    ranks: int
    steps: int
    gpu: bool
    is_recording: bool
    is_pipeline: bool
    layer_us: float
    #: A layer's time on the host, against its time on the GPU. Above 1 the host sets the pace.
    host_share: float
    queue_depth: int
    overlaps: bool
    #: Where the host waits for its GPU: "copy", "loss" or nowhere.
    syncs: str | None
    #: "round", "after", or "after, unnamed" for a loader between steps that has no range.
    marking: str
    #: Without GPUs, the range that holds the wait. "gloo" is backward, with a worker thread's range too.
    waits_in: str
    jitter: float
    hiccups: bool
    warm_up_steps: int
    checkpoint_step: int | None
    uneven_lengths: bool
    #: "hang", "killed" or None.
    ending: str | None = None
    plants: tuple[Plant, ...] = ()

    def healthy(self):
        return replace(self, plants=(), ending=None)


def draw(seed):
    """The jobs of one family differ only in their plants, so one healthy run is the baseline of them all."""
    family = seed // FAMILY_SIZE
    dice = random.Random(family)
    gpu, steps = dice.random() < 0.65, dice.randint(8, 12)
    ranks = {0: 64, 1: 16}.get(family % 100) or dice.choices((2, 3, 4, 7), (10, 4, 6, 1))[0]
    scenario = Scenario(
        family=family,
        ranks=ranks,
        steps=steps,
        gpu=gpu,
        is_recording=not gpu and dice.random() < 0.6,
        is_pipeline=ranks <= 4 and dice.random() < 0.08,
        layer_us=dice.uniform(1000, 20000),
        host_share=dice.choice((0.1, 0.3, 0.6, 1.3)),
        queue_depth=dice.choice((8, 30, 1024)),
        overlaps=dice.random() < 0.5,
        syncs=dice.choice(("copy", "loss", None)),
        marking=dice.choice(("round", "round", "after", "after, unnamed")),
        waits_in=dice.choice(("DDP.wait", "all_reduce", "gloo", "backward", "forward", "step")),
        jitter=dice.choice((0.005, 0.02, 0.05)),
        hiccups=dice.random() < 0.2,
        warm_up_steps=dice.choice((0, 0, 1, 2)),
        checkpoint_step=dice.randrange(3, steps - 2) if dice.random() < 0.15 else None,
        uneven_lengths=dice.random() < 0.2,
    )
    return _with_plants(scenario, random.Random(f"plants {seed}"))


def _with_plants(scenario, dice):
    causes = ["none"] * 3 + ["steady"] * 5 + ["some steps"] * 2
    causes += ["two ranks"] * 3 * (scenario.ranks >= 4) + [
        "hang",
        "hang",
        "hang",
        "killed",
    ] * scenario.is_recording
    cause = dice.choice(["none", "none", "steady"] if scenario.is_pipeline else causes)
    if cause in ("none", "killed"):
        return replace(scenario, ending="killed" if cause == "killed" else None)
    places = [("host", "fetch"), ("host", "fetch"), ("host", dice.choice(LAYERS)), ("host", "optimizer")]
    if scenario.gpu:
        places += [("kernel", dice.choice(LAYERS)), ("kernel", dice.choice(("backward", "optimizer")))]
        places += [("copy", "to_device"), ("host", "backward")]
    if scenario.is_pipeline:
        places = [("kernel" if scenario.gpu else "host", "stage")]
    steps, cost = tuple(range(scenario.steps)), dice.uniform(0.15, 1)
    if cause == "some steps":
        steps, cost = tuple(sorted(dice.sample(range(3, scenario.steps - 2), 3))), dice.uniform(0.5, 2)
    ranks = dice.sample(range(scenario.ranks), 2 if cause == "two ranks" else 1)
    chosen = [dice.choice(places) for _ in ranks]
    if scenario.gpu and any(part == "host" for part, _ in chosen):
        chosen = chosen[:1] * len(ranks)  # or the wait for one rank could absorb the other's delay whole
    plants = [
        Plant(rank, *place, steps, cost * dice.uniform(1, 1.2))
        for rank, place in zip(ranks, chosen, strict=True)
    ]
    if cause == "hang":
        hang = replace(plants[0], steps=(dice.randrange(3, scenario.steps - 2),), cost=0, us=FOREVER_US)
        return replace(scenario, ending="hang", plants=(hang,), uneven_lengths=False)
    return replace(scenario, plants=tuple(plants))
