"""Listing and cancelling the journal's unfinished tasks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from qtorch.backends.ionq.connection import Session
from qtorch.backends.ionq.cost import Cost
from qtorch.backends.ionq.faults import Refused, ServiceError, patiently
from qtorch.backends.ionq.journal import Folder, Journal
from qtorch.backends.ionq.results import Status, read_status


@dataclass(frozen=True)
class QueuedTask:
    """A task whose result has not been read.

    Attributes:
        arn: Its ARN, or None if the process ended before Braket confirmed it.
        status: Braket's `state` for it, and its `position` in the queue.
        cost: Its price.
    """

    arn: str | None
    status: Status
    cost: Cost

    def __str__(self) -> str:
        name = self.arn or "(no ARN: run its command again, or look in the Braket console)"
        place = f" at position {self.status.position}" if self.status.position else ""
        return f"{name}  {self.status.state}{place}  ${self.cost.dollars:,.2f}"


def list_tasks(journal: Folder | None = None) -> list[QueuedTask]:
    """The tasks that are queued, running, or done and waiting to be picked up, oldest first."""
    entries = Journal(journal).read().entries.values()
    sessions = cache(Session.for_arn)
    tasks = []
    for entry in entries:
        if entry.state == "open" and not entry.downloaded:
            status = Status("UNCONFIRMED")
            if entry.arn:
                status = read_status(sessions(_region_prefix(entry.arn)), entry.arn, patience=3)
            tasks.append(QueuedTask(entry.arn, status, entry.cost))
    return tasks


def cancel_tasks(
    arns: Iterable[str] | None = None, journal: Folder | None = None
) -> list[QueuedTask]:
    """Cancel tasks of the journal, by default all that have not ended.

    Returns:
        Those tasks as they now stand. One that is already running cannot be cancelled.
    """
    tasks = list_tasks(journal)
    if arns is None:
        tasks = [task for task in tasks if task.status.is_waiting]
    else:
        wanted = {arns} if isinstance(arns, str) else set(arns)
        if unknown := wanted - {task.arn for task in tasks}:
            raise ServiceError(
                f"The journal has no unfinished task {', '.join(sorted(unknown))}, so nothing "
                "was cancelled. `qtorch tasks list` shows those that it has."
            )
        tasks = [task for task in tasks if task.arn in wanted]
    sessions = cache(Session.for_arn)
    for index, task in enumerate(tasks):
        if task.arn and cancel_task(sessions(_region_prefix(task.arn)), task.arn):
            tasks[index] = replace(task, status=Status("CANCELLED"))
            with Journal(journal).edit() as records:
                for entry in records.entries.values():
                    if entry.arn == task.arn:
                        entry.state = "failed"
    return tasks


def cancel_task(session: Session, arn: str) -> bool:
    """Whether Braket agreed to cancel a task."""
    try:
        patiently(f"cancel task {arn}", lambda: session.cancel_quantum_task(arn))
    except Refused as refusal:
        if refusal.code in ("ConflictException", "ValidationException"):
            return False
        raise
    return True


def _region_prefix(arn: str) -> str:
    return ":".join(arn.split(":")[:4])
