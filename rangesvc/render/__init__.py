"""Shows the results of the analysis to people.

`text/` is for terminals, CSV and Markdown, and `html/` writes pages. Here is what both need:
`format_duration` for every time, `plural` for counts, and `printable` for every name that a user chose.
It imports neither of them, so that a command loads only the one that it uses.
"""

from rangesvc._util import format_duration
from rangesvc.render._printable import printable
from rangesvc.render._words import plural

__all__ = ["format_duration", "plural", "printable"]
