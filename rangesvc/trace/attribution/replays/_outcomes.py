"""How a replay's event came by its label, or why it has none."""

from __future__ import annotations

from enum import IntEnum


class Match(IntEnum):
    """In lower case, these are the values of `args.range_match`."""

    LAUNCH = 0
    NODE_ID = 1
    ORDER = 2
    PREFIX = 3


MATCHES = tuple(match.name.lower() for match in Match)


class Unmatched(IntEnum):
    NO_LABELS = 0
    UNEXPLAINED = 1
    INDISTINGUISHABLE = 2
    UNKNOWN_MARKER = 3
    CHILD_GRAPHS = 4
    NAMELESS = 5
    NO_NODE_IDS = 6
    UNLISTED_NODE = 7
    WHOLE_GRAPH = 8
    OTHER_RANK = 9


#: Each reason's key in a summary, and what the user can do about it.
UNMATCHED = {
    Unmatched.NO_LABELS: (
        "no graph labels given",
        "pass --graphs a file recorded with RANGE_GRAPHS, or a trace of the capture or of one eager step",
    ),
    Unmatched.UNEXPLAINED: (
        "no known graph explains the replay",
        "take the labels from the same program, shapes and GPU as the trace",
    ),
    Unmatched.INDISTINGUISHABLE: (
        "indistinguishable nodes or graphs",
        "record with RANGE_GRAPHS and CPU activity, and with a profiler that writes node ids",
    ),
    Unmatched.UNKNOWN_MARKER: (
        "replay of a graph that the labels lack",
        "pass --graphs the file from the same run and rank",
    ),
    Unmatched.CHILD_GRAPHS: ("child or conditional graphs", "capture that work directly in the outer graph"),
    Unmatched.NAMELESS: (
        "nameless nodes and no replay marker",
        "record CPU activity, so that the trace names each replay's graph",
    ),
    Unmatched.NO_NODE_IDS: (
        "no node ids in the trace",
        "profile with PyTorch 2.12 or later on CUDA, or record the labels with RANGE_GRAPHS",
    ),
    Unmatched.UNLISTED_NODE: (
        "node that the labels lack",
        "annotate that part of the capture, and take the labels from the same run and rank",
    ),
    Unmatched.WHOLE_GRAPH: ("graph traced as a whole", "run nsys with --cuda-graph-trace=node"),
    Unmatched.OTHER_RANK: (
        "graph labels of another rank",
        "pass --graphs this rank's file; {rank} in its name stands for each trace's rank",
    ),
}
