"""Where in the user's code something happens, so that the reason for a slow route can say so."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType

from qtorch.tracing.libraries import is_library

#: The frames beyond these are those that called the layer, and not those of its function.
_RECORDERS = ("qtorch.tracing.pennylane", "qtorch.frontend")
#: Modules that call torch on their caller's behalf.
_HELPERS = ("torch", "numpy", "autoray", "functools", "pennylane.math", "qtorch.tracing")


def site(file: str, line: int | None) -> str:
    """The ending of a reason that names a line, unless it is in an installed package."""
    is_installed = "site-packages" in file or "dist-packages" in file
    return f" at {file}:{line}" if line and not is_installed else ""


def users_site() -> str:
    """The `site` of the innermost line of the user's that the recorded function is running."""
    frames = (frame for module, frame in _frames() if not is_library(module))
    return next(filter(None, (site(each.f_code.co_filename, each.f_lineno) for each in frames)), "")


def users_caller() -> tuple[int, str]:
    """The user's line that led to the present call: its `stacklevel`, and its file and number."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    return level, f"{frame.f_code.co_filename}:{frame.f_lineno}"


def calling_module() -> str:
    """The module whose code made the torch call that is being followed."""
    return next((module for module, _ in _frames() if not module.startswith(_HELPERS)), "qtorch")


def _frames() -> Iterator[tuple[str, FrameType]]:
    frame = inspect.currentframe()
    while frame and not (module := str(frame.f_globals.get("__name__"))).startswith(_RECORDERS):
        yield module, frame
        frame = frame.f_back
