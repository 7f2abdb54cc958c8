"""What the results of the analysis have in common."""

from __future__ import annotations

from typing import Any

import msgspec


class Document(msgspec.Struct):
    """A result whose JSON encoding is what its command prints with `--json`."""

    def to_dict(self) -> dict[str, Any]:
        """The result as `json.loads` gives it from the command's output."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain
