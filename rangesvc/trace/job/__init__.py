"""From a user's paths to one summary: finds a job's files, reads them in workers, and merges the ranks.

A `Job` does all of that, as its `ReadOptions` say, and tells a `Listener` what happens on the way.
A `Reader` reads one file, and a `Total` adds up the `Part` of each of its processes.
`_sources` says who each process is, `_roles` which of them are ranks, and `_assumptions` tells the user.
"""

from rangesvc.trace.job._cluster import on_each_host
from rangesvc.trace.job._files import find_files, in_order
from rangesvc.trace.job._job import Job, find_traces, load_attribution, reader_for
from rangesvc.trace.job._listener import Listener, TraceWarning
from rangesvc.trace.job._merge import Part, Total, arrange
from rangesvc.trace.job._options import Paths, ReadOptions, checked, path_list, whole_number
from rangesvc.trace.job._own_files import own_format
from rangesvc.trace.job._reader import Reader
from rangesvc.trace.job._view_total import ViewTotal, as_if_saved
from rangesvc.trace.readers import stem

__all__ = [
    "Job",
    "Listener",
    "Part",
    "Paths",
    "ReadOptions",
    "Reader",
    "Total",
    "TraceWarning",
    "ViewTotal",
    "arrange",
    "as_if_saved",
    "checked",
    "find_files",
    "find_traces",
    "in_order",
    "load_attribution",
    "on_each_host",
    "own_format",
    "path_list",
    "reader_for",
    "stem",
    "whole_number",
]
