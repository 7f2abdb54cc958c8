"""What a call does, going by the name that its vendor's API gives it."""

from __future__ import annotations

import re

from rangesvc.trace.model import CallKind

_CUDA_OR_HIP = re.compile("cuda|cu|hip")
_FROM_DRIVER = r"(?!\w*(Async|FromPool))(Ext)?(Mem)?(Host)?({})(?!\w*(Channel|Object))"
#: How a name goes on after the vendor's prefix. The first that fits counts.
_PATTERNS = {
    CallKind.LAUNCH_KERNEL: r"\w*Launch\w*Kernel|LaunchByPtr",
    CallKind.LAUNCH_GRAPH: "GraphLaunch",
    CallKind.MEMSET: "Memset",
    CallKind.ASYNC_COPY: r"(Drv)?Memcpy\w*Async",
    CallKind.BLOCKING_COPY_TO_HOST: "MemcpyDtoH",
    CallKind.BLOCKING_COPY: "(Drv)?Memcpy",
    CallKind.SYNCHRONISE: r"\w*Synchronize",
    CallKind.WAIT_FOR_EVENT: "StreamWaitEvent",
    CallKind.BEGIN_CAPTURE: "StreamBeginCapture",
    CallKind.END_CAPTURE: "StreamEndCapture",
    CallKind.COPY_GRAPH: "GraphInstantiate|GraphClone",
    CallKind.FREE: _FROM_DRIVER.format("Free"),
    CallKind.ALLOCATE: _FROM_DRIVER.format("Malloc|Alloc|Register|Unregister|Create|Map|Unmap|Release"),
}
_QUEUES_WORK = re.compile("launch|kernel|memcpy|memset|enqueue|append", re.IGNORECASE)


def call_kind(name: str) -> CallKind:
    if prefix := _CUDA_OR_HIP.match(name):
        for kind, pattern in _PATTERNS.items():
            if re.match(pattern, name[prefix.end() :]):
                return kind
    return CallKind.OTHER


def may_queue_work(name: str) -> bool:
    """A loose guess that serves for any vendor: enough to rule a call out as a launch, but not in."""
    return bool(_QUEUES_WORK.search(name))
