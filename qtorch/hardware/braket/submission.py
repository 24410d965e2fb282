"""Creating a group of tasks, polling them and collecting their results."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice

from qtorch.billing.cost import BudgetExceeded
from qtorch.hardware.braket.connection import Connection
from qtorch.hardware.braket.faults import ACCOUNT_LIMIT, Refused, ServiceError, TaskFailed
from qtorch.hardware.braket.ledger import Claim, Ledger, PaidCall
from qtorch.hardware.braket.progress import Progress
from qtorch.hardware.braket.records import price
from qtorch.hardware.braket.results import Failure, Unreadable, read_results
from qtorch.hardware.braket.session import MAX_OUTAGE, Status
from qtorch.hardware.program import Outcomes, Task, price_of

# Each pause is a fifth of the wait so far, within these bounds in seconds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 30.0


@dataclass(eq=False)
class PendingTask:
    """A task whose result the submission is waiting for.

    Attributes:
        places: The index of each of the task's programs among all programs of the submission.
        sent: Whether this submission may have created it, even if no ARN came back.
        seen_queued: Whether this submission has seen it waiting, and not yet being cancelled.
    """

    task: Task
    places: list[int]
    claim: Claim
    sent: bool = False
    seen_queued: bool = False

    @property
    def may_exist(self) -> bool:
        return self.sent or self.claim.resumed


class Submission:
    """A group of tasks. The constructor reserves their price; `run` creates and collects them."""

    def __init__(
        self, connection: Connection, ledger: Ledger, call: PaidCall, tasks: Sequence[Task]
    ) -> None:
        self.connection, self.ledger, self.call = connection, ledger, call
        connection.refresh()
        self.spec, self.progress = connection.spec, Progress(connection.title)
        wanted = [(connection.key(task), price_of([task], self.spec)) for task in tasks]
        self.reservation, places = ledger.reserve(call, wanted), count()
        self.orders = [
            PendingTask(task, list(islice(places, len(task.programs))), claim)
            for task, claim in zip(tasks, self.reservation.claims, strict=True)
        ]
        self.claims = list(self.reservation.claims)
        self.outcomes: dict[int, Outcomes] = {}
        self.done = 0

    def run(self) -> list[Outcomes]:
        """The outcomes of every program, in order."""
        try:
            self.progress.report_earlier_runs(self.reservation)
            if pause := self.connection.pause:
                self.progress.say(f"{pause}; tasks wait in its queue")
            self._create_all()
            self._wait()
        except BaseException as error:
            self._clean_up(error)
            raise
        return [self.outcomes[place] for place in range(len(self.outcomes))]

    def _create_all(self) -> None:
        fresh = [order.claim.entry for order in self.orders if not order.claim.resumed]
        if len(fresh) > 1:
            self.connection.require_allowance(price(fresh))
        try:
            for order in self.orders:
                self._create(order)
        except Refused as refusal:
            invalid = refusal.code in ("ValidationException", "DeviceRetiredException")
            if invalid and ACCOUNT_LIMIT not in str(refusal):
                # A repeat would fail again, so the tasks created so far would be wasted.
                self._cancel_created(refusal)
            raise

    def _create(self, order: PendingTask) -> None:
        claim = order.claim
        if claim.entry.arn:
            return
        # Search first: the token may have expired, or the SDK's request may have changed.
        arn = self._existing.get(claim.token) if claim.resumed else None
        if arn is None:
            self.connection.require_open(self.spec)
            self.connection.require_writable_bucket(self.progress)
            order.sent = True
            try:
                arn = self.connection.create(order.task, claim.token)
            except Refused as refusal:
                order.sent = False
                if refusal.code == "ConflictException":
                    refusal.add_note(
                        "An interrupted run created this task, and only a search can find it. "
                        "Allow braket:SearchQuantumTasks, and run the call again."
                    )
                raise
        self.ledger.update(claim, arn=arn)

    @cached_property
    def _existing(self) -> dict[str, str]:
        try:
            return self.connection.session.arns_by_token(self.connection.arn)
        except Refused:  # Not every policy allows a search.
            return {}

    def _wait(self) -> None:
        started = time.monotonic()
        while True:
            statuses = [self._poll(order) for order in list(self.orders)]
            self.progress.report_queue(self.done, self.done + len(self.orders), statuses)
            if not self.orders:
                return
            waited = time.monotonic() - started
            time.sleep(min(max(waited / 5, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def _poll(self, order: PendingTask) -> Status:
        entry = order.claim.entry
        status = self.connection.session.status(str(entry.arn))
        if status.is_waiting:
            order.seen_queued |= status.state != "CANCELLING"
        elif status.state != "UNKNOWN" or entry.has_expired:
            self._collect(order, status)
        elif time.time() - entry.reserved > MAX_OUTAGE:  # A new task can take a while to appear.
            raise ServiceError(
                f"Braket does not know task {entry.arn}, which may still run, so it is not bought "
                "again. Sign in to the AWS account that created it, or use resume=False."
            )
        return status

    def _collect(self, order: PendingTask, status: Status) -> None:
        arn = str(order.claim.entry.arn)
        try:
            results = read_results(self.connection.session, arn, status, order.task)
        except Unreadable as fault:
            self.orders.remove(order)
            raise TaskFailed(
                f"Task {arn} completed, but its result in s3://{status.bucket}/{status.folder} "
                f"cannot be read ({fault}). It is kept, and not bought again. Upgrade "
                "amazon-braket-schemas and qtorch-layers, and run the call again."
            ) from None
        self.orders.remove(order)
        failures = {}
        for index, result in enumerate(results):
            if isinstance(result, Failure):
                failures[index] = result
            else:
                self.outcomes[order.places[index]] = result
        final = [failure for failure in failures.values() if not failure.retryable]
        if final or len(failures) < len(results):
            self.ledger.update(order.claim, downloaded=True)
        if not failures:
            self.done += 1
            return
        problem = f"Task {arn} {'was cancelled' if status.state == 'CANCELLED' else 'failed'}"
        if len(results) > 1:
            problem += f" in {len(failures)} of its {len(results)} programs"
        problem += f" ({(final or list(failures.values()))[0].reason})."
        if final:
            raise TaskFailed(
                f"{problem} Braket says that a retry would not help, so none is bought. Change "
                "the circuit or the device, or use resume=False to submit it all the same."
            )
        self._retry(order, list(failures), problem, status)

    def _retry(self, failed: PendingTask, indices: list[int], problem: str, status: Status) -> None:
        """Submit these programs of a task once more, or raise `TaskFailed`."""
        claim, entry = failed.claim, failed.claim.entry
        task = replace(failed.task, programs=tuple(failed.task.programs[i] for i in indices))
        is_whole = len(indices) == len(failed.places)
        # Whoever cancels a task that is being waited for does not want another in its place.
        unwanted = status.state == "CANCELLED" and (failed.seen_queued or not claim.resumed)
        if entry.retry_of and not claim.resumed:
            problem += f" It was the one retry of {entry.retry_of}."
        elif not unwanted:
            key = entry.key if is_whole else f"{claim.token} {indices}"
            try:
                retry = self.ledger.retry(self.call, claim, key, price_of([task], self.spec))
            except BudgetExceeded:
                problem += " A retry would pass max_cost."
            else:
                self.claims.append(retry)
                self.orders.append(PendingTask(task, [failed.places[i] for i in indices], retry))
                message = "Picking up its retry" if retry.resumed else "Trying once more"
                self.progress.say(f"{problem} {message}")
                try:
                    return self._create(self.orders[-1])
                except ServiceError as error:
                    raise TaskFailed(f"{problem} Its retry was not created. {error}") from None
        if is_whole:
            self.ledger.update(claim, state="failed")
        raise TaskFailed(f"{problem} Running the call again submits only what is missing.")

    def _cancel_created(self, refusal: Refused) -> None:
        for order in list(self.orders):
            if (arn := order.claim.entry.arn) and not order.claim.resumed:
                with suppress(ServiceError):
                    if self.connection.session.cancel(arn).cancelled_before_running:
                        self.ledger.update(order.claim, state="failed")
                        self.orders.remove(order)
                        refusal.add_note(f"Cancelled {arn}, which was submitted with it.")

    def _clean_up(self, error: BaseException) -> None:
        """Release the budget of tasks that were never sent, and report those left in the queue."""
        for order in self.orders:
            if not order.may_exist:
                self.ledger.update(order.claim, state="withdrawn")
        if left := [order.claim.entry.arn for order in self.orders if order.may_exist]:
            self.progress.report_tasks_left(left, error)
