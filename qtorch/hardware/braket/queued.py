"""Listing and cancelling the journal's unfinished tasks."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from qtorch.billing.cost import Cost
from qtorch.hardware.braket.faults import ServiceError
from qtorch.hardware.braket.journal import Folder, Journal
from qtorch.hardware.braket.records import Entry
from qtorch.hardware.braket.session import Session, Status

_ADVICE = {
    "CANCELLING": "  (it may still complete and be billed; `qtorch tasks list` will tell)",
    "RUNNING": "  (too late to cancel)",
    "COMPLETED": "  (run its command again to collect it)",
    "UNKNOWN": "  (not in this AWS account, or over 90 days old; cancel it by ARN to unlist it)",
    "UNCONFIRMED": "  (run its command again, or look in the Braket console)",
}


@dataclass(frozen=True)
class QueuedTask:
    """A task whose result has not been read.

    Attributes:
        arn: The ARN, or None if the process ended before Braket replied and no search finds it.
        status: Braket's `state` for the task, and its `position` in the queue. Without an ARN the
            state is NEVER CREATED, or UNCONFIRMED if Braket could not be searched.
        cost: The task's price.
    """

    arn: str | None
    status: Status
    cost: Cost

    def __str__(self) -> str:
        place = f" at position {self.status.position}" if self.status.position else ""
        line = f"{self.arn or '(no ARN)'}  {self.status.state}{place}  ${self.cost.dollars:,.2f}"
        return line + _ADVICE.get(self.status.state, "")


def list_tasks(journal: Folder | None = None) -> list[QueuedTask]:
    """The tasks that are queued, running, or done and waiting to be picked up, oldest first."""
    return list(_Queue(journal).tasks.values())


def cancel_tasks(
    arns: Iterable[str] | None = None, journal: Folder | None = None
) -> list[QueuedTask]:
    """Cancel tasks of the journal, by default all. Those that have ended only leave the list.

    Returns:
        Those tasks as they now stand. One that is running cannot be cancelled, and one that is
        CANCELLING may still complete, so both stay on the list.
    """
    queue = _Queue(journal)
    chosen = queue.tasks
    if arns is not None:
        wanted = {arns} if isinstance(arns, str) else set(arns)
        if unknown := wanted - {task.arn for task in chosen.values()}:
            raise ServiceError(
                f"The journal has no unfinished task {', '.join(sorted(unknown))}, so nothing "
                "was cancelled. `qtorch tasks list` shows those that it has."
            )
        chosen = {token: task for token, task in chosen.items() if task.arn in wanted}
    # Under another account's credentials, a task that is still queued looks unknown.
    return [
        task if arns is None and task.status.state == "UNKNOWN" else queue.cancel(token)
        for token, task in chosen.items()
    ]


class _Queue:
    """The journal's outstanding tasks as Braket sees them, by client token."""

    def __init__(self, folder: Folder | None) -> None:
        self._journal = Journal(folder)
        self._region_session = cache(Session.for_arn)
        self._search = cache(lambda device: self._session(device).arns_by_token(device))
        entries = self._journal.read().entries.items()
        self.tasks = {token: self._look_up(token, e) for token, e in entries if e.is_outstanding}

    def cancel(self, token: str) -> QueuedTask:
        task = self.tasks[token]
        if task.arn and task.status.is_waiting:
            task = QueuedTask(task.arn, self._session(task.arn).cancel(task.arn), task.cost)
        if task.status.cancelled_before_running:
            self._record(token, state="failed", arn=task.arn)
        elif not task.status.is_waiting:
            self._record(token, dismissed=True)
        return task

    def _look_up(self, token: str, entry: Entry) -> QueuedTask:
        arn, status = entry.arn, Status("UNCONFIRMED")
        if arn is None and entry.device:
            with suppress(ServiceError):
                arn, status = self._search(entry.device).get(token), Status("NEVER CREATED")
        if arn is not None:
            status = self._session(arn).status(arn, max_outage=3)
        return QueuedTask(arn, status, entry.cost)

    def _session(self, arn: str) -> Session:
        return self._region_session(":".join(arn.split(":")[:4]))

    def _record(self, token: str, **changes: object) -> None:
        with self._journal.edit() as records:
            records.change(records.entries.keys() & {token}, **changes)
