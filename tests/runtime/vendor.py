"""A backend that logs its calls and is as strict about them as a vendor's library."""

import itertools
import threading
from collections import defaultdict

import rangesvc
from rangesvc._runtime import settings as _settings


def restore_defaults():
    rangesvc.configure(**dict.fromkeys(_settings.KEYWORDS))


class Vendor(rangesvc.ActivityAnnotator):
    name = "vendor"

    def __init__(self):
        self.calls = []
        self.faults = []  # the core would swallow an assertion
        self.stacks = defaultdict(list)
        self.spans = {}
        self.closed = 0
        self._handles = itertools.count()

    def log(self, *call):
        self.calls.append(" ".join(call))
        if self.closed:
            self.faults.append(f"{call} after close")

    @property
    def stack(self):
        return self.stacks[threading.get_ident()]

    def push(self, activity):
        self.log("push", activity.name)
        self.stack.append(activity.name)

    def pop(self, activity):
        self.log("pop", activity.name)
        if not self.stack or self.stack.pop() != activity.name:
            self.faults.append(f"{activity.name} was not innermost")

    def start(self, activity):
        self.log("start", activity.name)
        handle = next(self._handles)
        self.spans[handle] = activity.name
        return handle

    def end(self, activity, handle):
        self.log("end", activity.name)
        if self.spans.pop(handle, None) != activity.name:
            self.faults.append(f"{activity.name} was not open")

    def mark(self, activity):
        self.log("mark", activity.name)

    def pause(self):
        self.log("pause")

    def resume(self):
        self.log("resume")

    def close(self):
        self.closed += 1

    def assert_balanced(self):
        assert self.faults == []
        assert self.spans == {}
        assert not any(self.stacks.values())


class Printer(Vendor):
    """For child processes."""

    def log(self, *call):
        print(*call, flush=True)

    def close(self):
        self.log("close")
