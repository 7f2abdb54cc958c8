"""The backend that records nothing."""

from __future__ import annotations

from rangesvc._runtime import Activity, ActivityAnnotator


class NoopAnnotator(ActivityAnnotator):
    """Keeps `auto` from choosing a tool. The core still counts misuse."""

    name = "noop"
    listening = False

    def start(self, activity: Activity, /) -> None:
        pass

    def end(self, activity: Activity, handle: None, /) -> None:
        pass

    def mark(self, activity: Activity, /) -> None:
        pass


Annotator = NoopAnnotator
