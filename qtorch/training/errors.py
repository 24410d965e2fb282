"""The error that the command line reports without a traceback."""


class UsageError(ValueError):
    """A mistake in the user's options or files. The message names the cause and the cure."""
