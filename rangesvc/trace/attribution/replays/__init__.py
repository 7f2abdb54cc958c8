"""rangesvc.trace.attribution.replays."""

from rangesvc.trace.attribution.replays._graph_labels import Graph, GraphLabels, Node
from rangesvc.trace.attribution.replays._label_all import is_marker, match_replays
from rangesvc.trace.attribution.replays._outcomes import MATCHES, UNMATCHED, Match

__all__ = ["MATCHES", "UNMATCHED", "Graph", "GraphLabels", "Match", "Node", "is_marker", "match_replays"]
