"""The command seldom collects garbage, so a cycle in a reader would keep every rank's columns."""

import gc

from rangesvc.trace.readers import read
from tests.trace.summaries import launch, span, write


def test_reading_a_kineto_file_leaves_nothing_for_the_garbage_collector(tmp_path):
    path = write(tmp_path / "trace.json", span("forward", 0, 10), launch(1, "gemm", 20, 5))
    read(path)  # the first use imports modules and fills caches
    gc.collect()
    gc.disable()
    try:
        read(path)
        assert gc.collect() == 0
    finally:
        gc.enable()
