"""rangesvc.trace.job."""

from rangesvc.trace.job._files import JobFiles, find_files, find_graphs, own_format, rank_in_name, stem
from rangesvc.trace.job._merge import Part, Total, arrange, summarise_files
from rangesvc.trace.job._reader import Reader, failure
from rangesvc.trace.job._workers import in_processes, on_dask, usable_cores

__all__ = [
    "JobFiles",
    "Part",
    "Reader",
    "Total",
    "arrange",
    "failure",
    "find_files",
    "find_graphs",
    "in_processes",
    "on_dask",
    "own_format",
    "rank_in_name",
    "stem",
    "summarise_files",
    "usable_cores",
]
