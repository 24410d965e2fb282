"""`qtorch run`: a user's script under `qtorch.patch()`, and then how its circuits ran."""

import runpy
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from qtorch.frontend.usage import USAGES, Usage
from qtorch.layers.patching import patch

_HELP = """usage: qtorch run SCRIPT [ARGUMENTS]
       qtorch run -m MODULE [ARGUMENTS]

Run a Python program as it is, with the QNodes, TorchLayers and TorchConnectors that it makes on
qtorch's engine. At the end, list each circuit with its calls, its route and why that is slow."""

_NOTHING_RAN = """qtorch: the script called no QNode, TorchLayer or TorchConnector of qtorch's.
Other processes are not patched, nor is a class that is imported from the module that defines it:
write `from qiskit_machine_learning.connectors import TorchConnector`."""


def run_script(args: Sequence[str]) -> int:
    """Run a script as `python` would, and return its exit status unless it calls `sys.exit`."""
    if args and args[0] in ("-h", "--help"):
        print(_HELP)
        return 0
    is_module = bool(args) and args[0] == "-m"
    argv = list(args[1:] if is_module else args)
    if not argv or not (is_module or Path(argv[0]).exists()):
        problem = f"there is no script {argv[0]!r}" if argv else "give a script to run"
        print(f"qtorch: error: {problem}, as in: qtorch run train.py --epochs 5", file=sys.stderr)
        return 1
    patch()
    sys.argv = argv
    sys.path[0] = str(Path.cwd() if is_module else Path(argv[0]).resolve().parent)
    try:
        if is_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(Path(argv[0]).absolute()), run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    finally:
        sys.stdout.flush()
        print(report(USAGES.values()), file=sys.stderr)
    return 0


def report(usages: Iterable[Usage]) -> str:
    """A few lines for each circuit that was called."""
    lines = []
    for usage in usages:
        routes = {
            "traced": usage.traced,
            "recorded at every call": usage.recorded,
            f"through {usage.library}": usage.delegated,
        }
        taken = {route: calls for route, calls in routes.items() if calls}
        if not taken:
            continue
        calls = sum(taken.values())
        counted = (
            f"{count:,} {route}" if len(taken) > 1 else route for route, count in taken.items()
        )
        place = f" ({usage.place})" if usage.place else ""
        noun = "call" if calls == 1 else "calls"
        lines.append(f"  {usage.name}{place}: {calls:,} {noun}, {', '.join(counted)}")
        if usage.reason and calls > usage.traced:
            lines.append(f"    because {usage.reason}")
    if not lines:
        return _NOTHING_RAN
    return "\n".join(["qtorch: the script called these circuits:", *lines])
