"""Intel's ITT, for VTune, through the `ittapi` package."""

from __future__ import annotations

import os

from rangesvc._runtime import Activity, ActivityAnnotator

from ._name_table import NameTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DEFAULT_DOMAIN = "rangesvc"
_NAME_LEFT_OUT = "(too many names)"

# Neither ITT nor its binding frees these, so the limits outlive any one backend.
_domains = NameTable("ITT domains", 1024)
_names = NameTable("ITT task names", 40_000)


class IttAnnotator(ActivityAnnotator):
    """Prepares `(Domain, StringHandle)`, which are the arguments of the binding's own functions."""

    name = "itt"

    def __init__(self) -> None:
        try:
            from ittapi import native as itt
        except ImportError as error:
            raise ImportError(
                f"the itt backend needs the ittapi package ({error}): pip install 'rangesvc[itt]'"
            ) from error
        self._itt = itt
        self._default_domain = itt.Domain(_DEFAULT_DOMAIN)
        self._name_left_out = itt.StringHandle(_NAME_LEFT_OUT)
        # The binding leaks every Id, so each is used again once its task has ended.
        self._idle_ids: dict[Any, list[Any]] = {}

        collector = os.environ.get("INTEL_LIBITTNOTIFY64")
        self.libraries = (itt.__file__, collector) if collector else (itt.__file__,)
        self.listening = bool(collector)
        vars(self).update(pop=itt.task_end)  # saves a Python frame

    @classmethod
    def detect_tool(cls) -> str | None:
        collector = os.path.basename(os.environ.get("INTEL_LIBITTNOTIFY64", ""))
        return "vtune" if collector == "libittnotify_collector.so" else collector or None

    def prepare(self, activity: Activity) -> tuple[Any, Any]:
        domain = _domains.get(activity.domain, self._itt.Domain) if activity.domain else None
        name = _names.get(activity.name, self._itt.StringHandle)
        return name or self._name_left_out, domain or self._default_domain

    def push(self, name: Any, domain: Any = None, /) -> None:
        self._itt.task_begin(domain, name)

    def start(self, name: Any, domain: Any = None, /) -> Any:
        try:
            task_id = self._idle_ids.setdefault(domain, []).pop()
        except IndexError:
            task_id = self._itt.Id(domain)
        self._itt.task_begin_overlapped(domain, name, task_id)
        return task_id

    def end(self, domain: Any, task_id: Any, /) -> None:
        self._itt.task_end_overlapped(domain, task_id)
        self._idle_ids[domain].append(task_id)

    def mark(self, name: Any, domain: Any = None, /) -> None:
        """An empty task: the binding has no markers."""
        self._itt.task_begin(domain, name)
        self._itt.task_end(domain)

    def pause(self) -> None:
        self._itt.pause()

    def resume(self) -> None:
        self._itt.resume()


Annotator = IttAnnotator
