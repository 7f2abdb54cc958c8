"""The command seldom collects garbage, so a cycle in a reader would keep every rank's columns."""

from tests.trace.summaries import launch, span, write


def test_reading_a_kineto_file_leaves_nothing_for_the_garbage_collector(run_python, tmp_path):
    """In a process of its own, where no other test's threads make garbage."""
    write(tmp_path / "trace.json", span("forward", 0, 10), launch(1, "gemm", 20, 5))
    program = """
    import gc, pathlib
    from rangesvc.trace.readers import read
    path = pathlib.Path("trace.json")
    read(path)  # the first use imports modules and fills caches
    gc.collect()
    gc.disable()
    read(path)
    print(gc.collect())
    """
    assert run_python(program).stdout == "0\n"
