"""A loader thread feeds a trainer. Both are busy most of the time, but only the loader limits the rate.

rangesvc causal run --ranges load,train --speedups 25,50 -- python examples/pipeline.py
"""

import queue
import threading
import time

import rangesvc
from rangesvc import annotate

STEPS = 1000
batches = queue.Queue(maxsize=2)


def load():
    for batch in range(STEPS):
        with annotate("load"):
            time.sleep(0.03)
        batches.put(batch)


threading.Thread(target=load).start()
for _ in rangesvc.steps(range(STEPS)):
    batches.get()
    with annotate("train"):
        time.sleep(0.02)
