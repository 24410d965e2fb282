"""The `qtorch` command. Nothing heavy is imported until the arguments call for it."""

from qtorch.training.command.entry import main

__all__ = ["main"]
