"""rangesvc.trace.summary."""

from rangesvc.trace.summary._breakdown import is_communication
from rangesvc.trace.summary._document import Document
from rangesvc.trace.summary._flags import Mask, WrongRecords
from rangesvc.trace.summary._schema import (
    BREAKDOWN,
    TOP_KERNELS,
    Amount,
    Failure,
    Flag,
    Gpu,
    Kernel,
    Range,
    RankSeries,
    Series,
    Source,
    Spread,
    Step,
    Straggler,
    Summary,
)
from rangesvc.trace.summary._steps import step_indices, time_steps
from rangesvc.trace.summary._summarise import (
    as_one_rank,
    build_summary,
    json_name,
    set_percentiles,
    whole_durations,
)

__all__ = [
    "BREAKDOWN",
    "TOP_KERNELS",
    "Amount",
    "Document",
    "Failure",
    "Flag",
    "Gpu",
    "Kernel",
    "Mask",
    "Range",
    "RankSeries",
    "Series",
    "Source",
    "Spread",
    "Step",
    "Straggler",
    "Summary",
    "WrongRecords",
    "as_one_rank",
    "build_summary",
    "is_communication",
    "json_name",
    "set_percentiles",
    "step_indices",
    "time_steps",
    "whole_durations",
]
