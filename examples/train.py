"""Train a small classifier in NumPy, with every kind of annotation.

Record it with `rangesvc run -- python examples/train.py`, or run it unchanged under nsys or rocprofv3.
"""

import queue
import threading
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import rangesvc
from rangesvc import annotate

Array = NDArray[np.float64]
Batch = tuple[Array, Array]

STEPS = 30
BATCH_SIZE = 256
FEATURES, HIDDEN, CLASSES = 32, 128, 8
LEARNING_RATE = 0.5


class Model:
    """Two layers, with a ReLU between them and a softmax after."""

    def __init__(self, random: np.random.Generator) -> None:
        self.weights = [random.normal(0, 0.1, shape) for shape in [(FEATURES, HIDDEN), (HIDDEN, CLASSES)]]

    @annotate("forward", color="green", args={"component": "model"})
    def forward(self, inputs: Array) -> tuple[Array, Array]:
        with annotate("hidden"):
            hidden = np.maximum(inputs @ self.weights[0], 0)
        with annotate("softmax"):
            scores = np.exp(hidden @ self.weights[1])
            return hidden, scores / scores.sum(axis=1, keepdims=True)

    @annotate("backward", color="purple")
    def backward(self, inputs: Array, hidden: Array, error: Array) -> list[Array]:
        hidden_error = (error @ self.weights[1].T) * (hidden > 0)
        return [inputs.T @ hidden_error, hidden.T @ error]

    @annotate("optimizer", color="orange")
    def update(self, gradients: list[Array]) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight -= LEARNING_RATE * gradient


def load(ready: queue.Queue[Batch]) -> None:
    """Make batches on the loader's thread: points scattered round one centre for each class."""
    random = np.random.default_rng(1)
    centres = random.normal(size=(CLASSES, FEATURES))
    for index in range(STEPS):
        with annotate("load", payload=index):
            labels = random.integers(CLASSES, size=BATCH_SIZE)
            inputs = centres[labels] + random.normal(size=(BATCH_SIZE, FEATURES))
        rangesvc.start("queued", key=index)  # the main thread stops it
        ready.put((inputs, np.eye(CLASSES)[labels]))


class Loader:
    """Hands over what the loader's thread makes. Its length tells `steps` which step is the last."""

    def __len__(self) -> int:
        return STEPS

    def __iter__(self) -> Iterator[Batch]:
        ready: queue.Queue[Batch] = queue.Queue(maxsize=2)
        threading.Thread(target=load, args=(ready,), name="loader", daemon=True).start()
        for index in range(STEPS):
            batch = ready.get()
            rangesvc.stop("queued", key=index)
            yield batch


def train() -> list[float]:
    model = Model(np.random.default_rng(0))
    losses = []
    for inputs, targets in rangesvc.steps(Loader()):
        hidden, predicted = model.forward(inputs)
        with annotate("loss"):
            losses.append(float(-np.log((predicted * targets).sum(axis=1)).mean()))
        rangesvc.counter("training loss", losses[-1])
        model.update(model.backward(inputs, hidden, (predicted - targets) / BATCH_SIZE))
    return losses


def misuse_a_range() -> None:
    """Two deliberate mistakes. Each leaves a red mark in the profile, and the program runs on."""
    rangesvc.start("checkpoint")
    rangesvc.start("checkpoint")  # marks "double start: checkpoint"
    rangesvc.stop("checkpoint")
    rangesvc.stop("checkpoint")  # marks "double end: checkpoint"


if __name__ == "__main__":
    history = train()
    misuse_a_range()
    print(f"loss fell from {history[0]:.3f} to {history[-1]:.3f} in {len(history)} steps")
