"""`rangesvc watch`: Prometheus metrics for a host, and a dump for each slow range or hang."""

from rangesvc.cli.watch._command import add_arguments, execute

__all__ = ["add_arguments", "execute"]
