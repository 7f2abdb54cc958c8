"""A live range beside a Prometheus timer and an OpenTelemetry span, and the memory that a long run takes."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rangesvc
from benchmarks import harness

RANGES, NAMES = 200_000_000, 1_000_000
READER = """
import sys, time
from pathlib import Path
from rangesvc.live import LiveFile
with LiveFile(Path(sys.argv[1])) as file:
    print(flush=True)
    while True:
        file.open_ranges(), file.process(), file.totals(), file.recent(longer_than_ns=10**9)
        time.sleep(0.1)
"""
RANGE = "with annotate('a'): pass"


def _own_file():
    rangesvc.status()
    return next(Path(os.environ["RANGE_LIVE"]).iterdir())


def measure_peers():
    from opentelemetry.sdk.trace import TracerProvider
    from prometheus_client import Histogram

    namespace = {
        "annotate": rangesvc.annotate,
        "histogram": Histogram("seconds", "", ["range"]),
        "tracer": TracerProvider().get_tracer("benchmark"),
    }
    statements = {
        "ours": RANGE,
        "prometheus": "with histogram.labels('a').time(): pass",
        "opentelemetry": "with tracer.start_as_current_span('a'): pass",
    }
    return harness.cost_ns(statements, namespace, rounds=100)


def measure_with_reader():
    """A batch is longer than the reader's pause, so that none escapes it."""

    def cost():
        return harness.cost_ns({"": RANGE}, {"annotate": rangesvc.annotate}, rounds=1, number=2_000_000)[""]

    def cost_with_reader():
        with subprocess.Popen([sys.executable, "-c", READER, _own_file()], stdout=subprocess.PIPE) as reader:
            reader.stdout.readline()
            try:
                return cost()
            finally:
                reader.kill()

    return harness.fastest({"alone": cost, "read": cost_with_reader}, 7)


def measure_memory():
    """Resident MB and the file's, after the first million ranges and after all."""

    def sizes():
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return [pages * os.sysconf("SC_PAGE_SIZE") / 2**20, _own_file().stat().st_size / 2**20]

    annotate, samples = rangesvc.annotate, []
    for _ in range(RANGES // NAMES):
        for number in range(NAMES):
            with annotate(f"request {number}"):
                pass
        samples.append(sizes())
    return samples[0], samples[-1]


def report():
    with TemporaryDirectory(dir="/dev/shm") as folder:
        peers, polled, (early, late) = (
            harness.in_child(measure, env={"RANGE_LIVE": folder})
            for measure in (measure_peers, measure_with_reader, measure_memory)
        )
    harness.print_table(
        "A live range",
        ["peer", "peer, ns", "rangesvc, ns", "cheaper by", "target"],
        [
            (
                "`Histogram.labels(...).time()`",
                lambda: harness.comparison(peers["prometheus"], peers["ours"], 12),
            ),
            (
                "OpenTelemetry's span, not exported",
                lambda: harness.comparison(peers["opentelemetry"], peers["ours"]),
            ),
        ],
    )
    added = f"{polled['read'] / polled['alone'] - 1:.1%}"
    harness.print_table(
        "With a reader of everything, ten times a second",
        ["case", "alone, ns", "read, ns", "added; the target is 10%"],
        [("a live range", lambda: [f"{polled['alone']:.0f}", f"{polled['read']:.0f}", added])],
    )
    harness.print_table(
        f"Ranges with {NAMES:,} distinct names",
        ["after", "resident MB", "the file's MB"],
        [
            (f"{count:,}", lambda sizes=sizes: [f"{size:.1f}" for size in sizes])
            for count, sizes in ((NAMES, early), (RANGES, late))
        ],
    )
