"""rangesvc.trace.readers.json."""

from rangesvc.trace.readers.json._source import MAX_FILE_BYTES, Progress, pieces
from rangesvc.trace.readers.json._stream import Batch, JsonStream

__all__ = ["MAX_FILE_BYTES", "Batch", "JsonStream", "Progress", "pieces"]
