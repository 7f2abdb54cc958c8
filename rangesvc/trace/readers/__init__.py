"""One reader for each producer of traces, chosen by the file's content."""

from __future__ import annotations

import json
import os
from itertools import chain, islice

from rangesvc.trace.model import Timeline, TraceError
from rangesvc.trace.readers import chrome, recording
from rangesvc.trace.readers._events import Event
from rangesvc.trace.readers._other import read_non_json, read_other_json
from rangesvc.trace.readers.json import JsonStream, Progress

__all__ = ["read", "read_loaded"]


def read(path: str | os.PathLike[str], progress: Progress | None = None) -> Timeline:
    """Raises `TraceError` if the file is no trace. Calls `progress(done_bytes, total_bytes)` as it goes."""
    timeline = read_non_json(os.fspath(path), progress)
    return read_json(JsonStream(path, progress)) if timeline is None else timeline


def read_loaded(trace: object, name: str) -> Timeline:
    """Read what `json.load` made of a Chrome trace. `name` stands for it in messages."""
    if not isinstance(trace, dict | list):
        raise TraceError(f"{name}: expected a loaded trace, a dict or a list, not {type(trace).__name__}")
    try:
        text = json.dumps(trace, default=str, skipkeys=True)
    except (ValueError, RecursionError) as error:
        raise TraceError(f"{name}: not a trace: {error}") from None
    return read_json(JsonStream.of_bytes(text.encode(), name))


def read_json(stream: JsonStream) -> Timeline:
    batches = stream.batches(Event)
    first = list(islice(batches, 1))
    # Looking for other producers would be a third of the work of reading a small Kineto file.
    if first and b'"schemaVersion"' in stream.head and b'"External id"' in first[0].data:
        return chrome.read(stream, chain(first, batches))
    first_batch = next(stream.batches(dict), None)
    first_events = [event for event in first_batch.events if event is not None] if first_batch else []
    if header := recording.header_of(first_events):
        return recording.read(stream, header)
    timeline = read_other_json(stream, first_events)
    return chrome.read(stream, chain(first, batches)) if timeline is None else timeline
