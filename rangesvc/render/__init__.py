"""rangesvc.render."""

from rangesvc.render._console import UsageError, format_duration, printable, tell

__all__ = ["UsageError", "format_duration", "printable", "tell"]
