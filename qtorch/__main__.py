"""`python -m qtorch` is the `qtorch` command."""

import sys

from qtorch.training.command import main

if __name__ == "__main__":
    sys.exit(main())
