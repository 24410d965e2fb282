"""`qtorch tasks`: the Braket tasks that earlier commands and programs left in the queue."""

import argparse

from qtorch.training.errors import UsageError


def tasks(args: list[str]) -> None:
    """List the journal's unfinished tasks, or cancel them."""
    parser = argparse.ArgumentParser(
        "qtorch tasks",
        description="List or cancel the Braket tasks that are still in the queue.",
        exit_on_error=False,
    )
    parser.add_argument("action", nargs="?", choices=["list", "cancel"], default="list")
    parser.add_argument("arns", nargs="*", metavar="ARN", help="cancel: these tasks, and not all.")
    parser.add_argument("--backend.journal", dest="journal", help="The journal, if not the usual.")
    try:
        options = parser.parse_args(args)
    except argparse.ArgumentError as error:
        raise UsageError(f"{error}. Use qtorch tasks list or qtorch tasks cancel.") from error

    from qtorch.hardware.braket.queued import cancel_tasks, list_tasks

    if options.action == "cancel":
        found = cancel_tasks(options.arns or None, journal=options.journal)
    else:
        found = list_tasks(journal=options.journal)
    print("\n".join(map(str, found)) or "No tasks are waiting.")
