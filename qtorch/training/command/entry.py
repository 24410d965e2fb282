"""From the arguments to a command, and from its errors to a message."""

import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from qtorch import __version__
from qtorch.checks import check_choice
from qtorch.training.command.argument_parsing import (
    COMMANDS,
    parse,
    parse_request,
    quick_parser,
    with_flags,
)
from qtorch.training.errors import UsageError
from qtorch.training.quiet import quiet_lightning

_ALL_COMMANDS = COMMANDS | {
    "tasks": "List or cancel the IonQ tasks that are still in the queue.",
    "run": "Run a PennyLane or Qiskit script, unchanged, on qtorch's engine.",
}
_LISTED = "\n".join(f"  {name:<10}{purpose}" for name, purpose in _ALL_COMMANDS.items())
_HELP = f"""usage: qtorch COMMAND [OPTIONS]

Train quantum networks on tables, on a simulator or on Amazon Braket.

commands:
{_LISTED}

examples:
  qtorch fit
  qtorch fit --data.path houses.csv --data.target price
  qtorch predict --ckpt_path qtorch_runs/run_1/best.ckpt --data.path new.csv --output prices.csv
  qtorch formula --data.path pendulum.csv --data.target period
  qtorch run train.py --epochs 5

qtorch COMMAND --help lists a command's options; qtorch --version prints the release."""


def main(args: Sequence[str] | None = None) -> int:
    """Run the `qtorch` command and return its exit status.

    Args:
        args: The arguments after the program's name; by default those of this process.
    """
    args = list(sys.argv[1:] if args is None else args)
    if args[:1] == ["run"]:  # A script keeps Python's own warnings, signals and tracebacks.
        from qtorch.training.command.run_script import run_script

        return run_script(args[1:])
    try:
        with _plain_messages(), _terminate_as_interrupt():
            _dispatch(args)
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C into SystemExit.
        cause = stop if isinstance(stop, KeyboardInterrupt) else stop.__context__
        if not isinstance(cause, KeyboardInterrupt):
            raise
        if stop is cause:
            _report("interrupted.", cause)
        else:
            _report("interrupted.", cause, stop)
        return 130
    except Exception as error:
        if os.environ.get("QTORCH_TRACEBACK"):
            raise
        if isinstance(error, LookupError | TypeError | AttributeError | MemoryError):
            error.add_note(f"This is a {type(error).__name__}; QTORCH_TRACEBACK=1 shows where.")
        _report("error:", error)
        return 1
    return 0


def _dispatch(args: list[str]) -> None:
    command, *options = args or ["--help"]
    if command in ("-h", "--help", "help"):
        print(_HELP)
    elif command == "--version":
        print(f"qtorch {__version__}")
    elif command == "tasks":
        from qtorch.training.command.tasks import tasks

        tasks(options)
    else:
        check_choice("command", command, _ALL_COMMANDS)
        _run(command, options)


def _run(command: str, args: list[str]) -> None:
    if "-h" in args or "--help" in args:
        quick_parser(command).print_help()
        return
    if command == "formula":
        parser = quick_parser(command)
        request, seconds = parse_request(parser, args), parse(parser, args).seconds
        with _gc_paused():
            from qtorch.training.command.formula import formula
        formula(request, seconds)
        return
    if "" not in sys.path:
        sys.path.append("")  # As under python -m, a network or callback may be in this folder.
    if not any(arg.startswith(("--trainer", "--config", "-c", "--print_config")) for arg in args):
        # A mistake is reported before the slow imports, and predict does without Lightning.
        request = parse_request(quick_parser(command), args)
        if command == "predict":
            with _gc_paused():
                from qtorch.training.command.evaluate import predict
            predict(request)
            return
        if command == "devices" and request.ckpt_path is None:
            from qtorch.training.command.device_list import list_devices

            list_devices(request)
            return
        if command == "export":
            with _gc_paused():
                from qtorch.training.command.export import export
            export(request)
            return
    with _gc_paused():
        from qtorch.training.command.lightning_cli import Command
    Command(command, args).run()


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection, which would scan the objects of these imports many times over."""
    first = "torch" not in sys.modules
    if first:
        gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
            gc.enable()


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Treat `kill` as Ctrl-C. Lightning would finish the step, which on IonQ takes hours."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Show warnings as one line, and drop Lightning's tips and advice on DataLoaders."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        print(f"qtorch: warning: {message}", file=sys.stderr)

    with quiet_lightning():
        warnings.showwarning = show
        for category in (DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        yield


def _report(label: str, *errors: BaseException) -> None:
    notes = [note for error in errors for note in getattr(error, "__notes__", [])]
    message = with_flags(str(errors[0])) if isinstance(errors[0], UsageError) else errors[0]
    print(f"qtorch: {label} {message}".rstrip(), *notes, sep="\n", file=sys.stderr)
