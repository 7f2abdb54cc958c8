"""torch.profiler, started and stopped inside the program."""

from __future__ import annotations

import os
import sys
from threading import get_ident

from rangesvc._profile._tool import Tool, is_capturing_graph
from rangesvc.torch import profiler, sharing

TRACE_SUFFIX = ".pt.trace.json"


class TorchProfiler(Tool):
    backend = "torch"
    is_torchs = True
    _has_started = False

    def warm_up(self) -> None:
        if "torch" not in sys.modules:
            raise RuntimeError("the program does not use torch. Try --tool nsys, or `rangesvc run`")
        if not sharing.is_followed():
            raise RuntimeError("this torch does not say when the program starts a profiler of its own")
        from torch.profiler import profile

        self._thread = get_ident()
        # torch keeps a module's class only along with shapes, which slow every operator.
        has_modules = "modules" in os.environ.get("RANGE_RUN_ATTACH", "").split(",")
        self._profiler = profile(record_shapes=has_modules)  # for every device that this torch can trace
        with sharing.ours():
            self._profiler.prepare_trace()

    def start(self) -> None:
        self._thread = get_ident()
        with sharing.ours():
            self._profiler.start_trace()
        self._has_started = True

    def after_step(self, number: int) -> None:
        profiler.note_step(number)

    def can_stop(self) -> bool:
        if is_capturing_graph() or sharing.is_taken():
            return False
        return not self._has_started or get_ident() == self._thread

    def stop(self) -> None:
        if self.is_spoilt:  # torch would crash if it were stopped now, but it can be kept from growing
            from torch.profiler import ProfilerActivity

            if self._has_started and get_ident() == self._thread:
                self._profiler.toggle_collection_dynamic(False, [ProfilerActivity.CPU])
            return
        if not self._has_started:  # torch has no other way back from a warm-up
            self.start()
        if get_ident() != self._thread:
            raise RuntimeError("torch.profiler can stop only on the thread of the steps, which was busy")
        with sharing.ours():
            self._profiler.stop_trace()
        if self._log.recorded:
            self._export()

    def _export(self) -> None:
        draft = self._log.path(self._folder, TRACE_SUFFIX)
        self._profiler.export_chrome_trace(draft)
        os.replace(draft, self._log.trace or self._claim_name())

    def _claim_name(self) -> str:
        """A restarted rank, or a script's second program, must not replace the first one's trace."""
        log = self._log
        path = os.path.join(self._folder, f"rank{log.rank or 0}{TRACE_SUFFIX}")
        try:
            open(path, "xb").close()
        except FileExistsError:
            path = os.path.join(self._folder, f"rank{log.rank or 0}.{log.pid}{TRACE_SUFFIX}")
        log.trace = path
        return path
