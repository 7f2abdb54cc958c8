"""Labels the work of CUDA and HIP graph replays, which has one launch call for many kernels.

`match_replays` matches each replay's events to the nodes in `GraphLabels`, by id or by order. `MATCHES` and
`UNMATCHED` say how an event came by its label, or why it has none. `find_lossy_replays` finds the replays
of which the profiler dropped kernels.
"""

from rangesvc.trace.attribution.replays._all_replays import is_marker, match_replays
from rangesvc.trace.attribution.replays._graph_labels import Graph, GraphLabels, Node
from rangesvc.trace.attribution.replays._lost_kernels import LossyReplays, find_lossy_replays
from rangesvc.trace.attribution.replays._outcomes import MATCHES, UNMATCHED, Match

__all__ = [
    "MATCHES",
    "UNMATCHED",
    "Graph",
    "GraphLabels",
    "LossyReplays",
    "Match",
    "Node",
    "find_lossy_replays",
    "is_marker",
    "match_replays",
]
