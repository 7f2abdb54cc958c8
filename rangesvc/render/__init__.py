"""Shows the results of the analysis to people.

`text/` is for terminals, CSV and Markdown, and `html/` writes pages. Here is what both need:
`format_duration` for every time, and `printable` for every name that a user chose.
It imports neither of them, so that a command loads only the one that it uses.
"""

from rangesvc.render._printable import printable
from rangesvc.render._units import format_duration

__all__ = ["format_duration", "printable"]
