"""The totals of a host's processes, added up by job, for `rangesvc top`.

`sample` reads one live file. `by_job` sorts samples into jobs, `add_up` gives a job's rows, with rates since
earlier samples, and `find_outlier` the rank that stands out.
"""

from rangesvc.live.top._outlier import Outlier, find_outlier
from rangesvc.live.top._rows import Row, add_up
from rangesvc.live.top._samples import JobSamples, Sample, by_job, sample

__all__ = ["JobSamples", "Outlier", "Row", "Sample", "add_up", "by_job", "find_outlier", "sample"]
