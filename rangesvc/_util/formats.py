"""The names by which the two halves know each other's files and ranges."""

RECORDING_FORMAT = "rangesvc.recording"
GRAPHS_FORMAT = "rangesvc.graphs"
CAUSAL_FORMAT, CAUSAL_VERSION = "rangesvc.causal", 1

#: Begins the name of the range round a graph's replay. The graph's id follows.
REPLAY_PREFIX = "rangesvc.replay:"

#: In the names of a `.coz` file, after a `startup` record with our format.
COZ_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
