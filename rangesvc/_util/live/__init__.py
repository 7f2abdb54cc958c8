"""What the writer and the readers of live files share: the layout, and the folder that holds them."""

from rangesvc._util.live._folder import SUFFIX, default_folder, hold, is_held, process_identity, remove, sweep
from rangesvc._util.live._layout import (
    BUCKET_EDGES,
    HEADER_SIZE,
    Layout,
    LiveError,
    pack_header,
    unpack_header,
)

__all__ = [
    "BUCKET_EDGES",
    "HEADER_SIZE",
    "SUFFIX",
    "Layout",
    "LiveError",
    "default_folder",
    "hold",
    "is_held",
    "pack_header",
    "process_identity",
    "remove",
    "sweep",
    "unpack_header",
]
