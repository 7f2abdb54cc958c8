"""What capture mode adds to the capture of a large graph, on the stand-in drivers."""

import contextlib
import time

from benchmarks import harness
from rangesvc import annotate
from rangesvc.gpu import load_driver
from rangesvc.graphs import _capture, _store
from tests.graphs import standin

SIZES = ((10_000, 1_500), (100_000, 15_000))
SIDE_STREAM_EVERY = 10


def _capture_work(main, side, nodes, ranges, around=annotate):
    """Its processor seconds."""
    start = time.process_time()
    for index in range(ranges):
        stream = main
        if index % SIDE_STREAM_EVERY == 0:
            main.wait(side)
            side.wait(main)
            stream = side
        with around(f"layer{index}"):
            for node in range(nodes * index // ranges, nodes * (index + 1) // ranges):
                stream.launch(f"kernel{node % 50}")
    main.wait(side)
    return time.process_time() - start


def _counting_nodes(vendor, stream):
    """The least that any recorder must do: ask for the graph's size at each boundary."""
    driver = load_driver(vendor)
    _, graph = driver.capture_of(stream.handle)

    @contextlib.contextmanager
    def around(name):
        driver.node_count(graph)
        yield
        driver.node_count(graph)

    return around


def measure(vendor, nodes, ranges):
    driver = standin.load(vendor)
    main, side = driver.stream(), driver.stream()
    _store.set_path("graphs.json")
    main.begin_capture()
    bare = _capture_work(main, side, nodes, ranges)
    main.end_capture()
    main.begin_capture()
    floor = _capture_work(main, side, nodes, ranges, _counting_nodes(vendor, main))
    main.end_capture()

    driver.reset()
    main.begin_capture()
    capture = _capture.begin(main.handle, vendor)
    labelled = _capture_work(main, side, nodes, ranges)
    captured = time.process_time()
    during = sum(driver.calls().values())
    graph = capture.finish()
    _store.add(graph)
    finished = time.process_time()
    assert sum(len(node["path"]) for node in graph["nodes"]) == nodes
    return bare, floor, labelled, finished - captured, during, sum(driver.calls().values()) - during


def _cells(vendor, nodes, ranges):
    if standin.headers(vendor) is None:
        raise harness.Unavailable(f"the {vendor} headers are not installed")
    *seconds, during, after = harness.in_child(
        measure, vendor, nodes, ranges, env=standin.environment(vendor)
    )
    return [f"{nodes:,}", f"{ranges:,}", *(f"{value:.2f}" for value in seconds), f"{during:,}", f"{after:,}"]


def report():
    headings = ["driver", "nodes", "ranges", "mode off, s", "counts alone, s", "mode on, s", "snapshot, s"]
    harness.print_table(
        "Capturing a graph",
        [*headings, "calls in the capture", "calls in the snapshot"],
        [
            (vendor, lambda case=(vendor, *size): _cells(*case))
            for vendor in standin.VENDORS
            for size in SIZES
        ],
    )
