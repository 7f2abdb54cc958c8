"""`python -m rangesvc`."""

import sys

from rangesvc.cli import main

if __name__ == "__main__":
    sys.exit(main())
