"""Loads the labels of graphs' nodes, from wherever the user has them.

`load_labels` takes a graphs file, PyTorch's annotations, or a trace of the capture or of an eager step.
`read_whole` gives the bytes of a file that is too small to need streaming.
"""

from rangesvc.trace.attribution.sources._load import LabelSource, load_labels, read_whole

__all__ = ["LabelSource", "load_labels", "read_whole"]
