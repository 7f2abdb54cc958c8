"""Makes users' names and paths safe to print: a terminal shows them, and never obeys them."""

from __future__ import annotations

import re
import sys

# Control codes, line separators, the codes that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what a terminal would act on, or what its encoding lacks."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
