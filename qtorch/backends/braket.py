"""The backend that spends money."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

from qtorch.backends.planned import PlannedBackend
from qtorch.billing import context
from qtorch.billing.account import on_call_failure
from qtorch.billing.cost import Cost
from qtorch.checks import check_switch
from qtorch.hardware.braket import hybrid_job
from qtorch.hardware.braket.buckets import split_folder
from qtorch.hardware.braket.faults import ServiceError as ServiceError
from qtorch.hardware.braket.faults import TaskFailed as TaskFailed
from qtorch.hardware.braket.journal import Folder, Journal
from qtorch.hardware.braket.ledger import Ledger, PaidCall
from qtorch.hardware.packing import Batch, measure_through
from qtorch.hardware.presets import find_arn

if TYPE_CHECKING:
    import numpy as np

    from qtorch.hardware.braket.connection import Connection
    from qtorch.hardware.device_spec import DeviceSpec
    from qtorch.hardware.program import Outcomes, Task


class Braket(PlannedBackend):
    """A gate-based quantum computer on Amazon Braket, under a spending cap.

    Making, copying or pickling the backend reaches no network. Its first use reads the device's
    limits and prices with the usual AWS credentials, which it never stores.

    Args:
        max_cost: US dollars for the backend's whole life: all its layers, copies, threads,
            retries and DDP processes. A call that would pass it raises `BudgetExceeded` and
            creates nothing. In a Hybrid Job, it also covers the jobs that this one continues.
        device: A name from `qtorch devices`, such as `"Garnet"`, or the ARN of any QPU. Required,
            except in a Hybrid Job, whose own device is the default.
        shots: Shots of each program.
        gradient: `"parameter-shift"`, `"spsa"` or `"simulated"`.
        journal: The folder of the task journal. By default `$QTORCH_JOURNAL`, or else a Hybrid
            Job's checkpoint folder, or else the user's state folder.
        resume: Pick up the tasks of an interrupted run that asked for the same circuits. They
            count against `max_cost`, and so does the rest of a run that this one continues.
        s3_folder: Where Braket writes results, as `s3://BUCKET/FOLDER`. The bucket must be named
            `amazon-braket-*` or tagged `AmazonBraket=true`. By default a Hybrid Job's own folder,
            or else the account's Braket bucket in the device's region, which is created if missing.
        **planning: `pack`, `interpolate`, `program_sets`, `debias` and `correct_readout`; see
            `PlannedBackend`.

    Examples:
        >>> Braket(10, "garnet")
        Braket(max_cost=10, device='Garnet', shots=100, gradient='parameter-shift')
    """

    def __init__(
        self,
        max_cost: float,
        device: str | None = None,
        shots: int = 100,
        gradient: str = "parameter-shift",
        *,
        journal: Folder | None = None,
        resume: bool = True,
        s3_folder: str | None = None,
        **planning: bool,
    ) -> None:
        super().__init__(shots, gradient, **planning)
        self._arn = _job_device() if device is None else find_arn(device)
        if s3_folder is not None:
            split_folder("s3_folder", s3_folder)
        self.device = self._arn.rpartition("/")[-1]
        self._s3_folder = s3_folder
        resume = check_switch("resume", resume)
        self._ledger = Ledger(Journal(journal), self._arn, _check_cap(max_cost), resume)
        self._connections: dict[int, Connection] = {}

    @property
    def max_cost(self) -> float:
        """The cap in US dollars. Assigning another keeps what has been spent."""
        return self._ledger.max_cost

    @max_cost.setter
    def max_cost(self, dollars: float) -> None:
        self._ledger.max_cost = _check_cap(dollars)

    @property
    def spent(self) -> Cost:
        """The price of every task created so far, including failed and cancelled ones."""
        return self._ledger.spent()

    @property
    def device_spec(self) -> DeviceSpec:
        """The limits and prices in the device's reply."""
        return self._connect().spec

    def check_budget(self, cost: Cost) -> None:
        """Raise `BudgetExceeded` unless this much more can be spent. Reserves nothing."""
        self._ledger.check(cost)

    def measure(self, batches: Sequence[Batch]) -> list[np.ndarray]:
        """Run batches together, and give each one's expectations."""
        return measure_through(self.execute, batches)

    def execute(self, tasks: Sequence[Task]) -> list[Outcomes]:
        """Pay for all of these tasks or none, and give the outcomes of each of their programs."""
        from qtorch.hardware.braket.submission import Submission

        with self._open_call() as call:
            try:
                submission = Submission(self._connect(), self._ledger, call, tasks)
                outcomes = submission.run()
            except ServiceError:
                # The next call must see credentials that are renewed in the meantime.
                self._connections = {}
                raise
        tokens = [claim.token for claim in submission.claims]
        on_call_failure(partial(self._ledger.release, tokens))
        return outcomes

    @contextmanager
    def call(self, cost: Cost | None = None) -> Iterator[None]:
        """Make a block finish as one: if an exception ends it, a second try replays its tasks."""
        with super().call(cost), self._open_call() as call:
            if cost is not None:
                call.ahead = cost
            try:
                yield
            finally:
                if cost is not None:
                    call.ahead = Cost()

    @contextmanager
    def _open_call(self) -> Iterator[PaidCall]:
        # A forked child inherits the open calls, but only their own process can finish them.
        key, calls = (self._ledger, os.getpid()), context.current().open_calls
        if key in calls:
            yield calls[key]
            return
        call, failure, directions = PaidCall(), None, self.spsa_history.copy()
        try:
            with context.overridden(open_calls={**calls, key: call}):
                yield call
        except BaseException as error:
            # A second try must draw the same SPSA directions to find its tasks.
            failure, self.spsa_history = error, directions
            raise
        finally:
            self._ledger.finish(call, failure)

    def _connect(self) -> Connection:
        from qtorch.hardware.braket.connection import Connection

        # A forked child must not write to its parent's sockets.
        connection = self._connections.get(os.getpid()) or Connection(self._arn, self._s3_folder)
        self._connections[os.getpid()] = connection
        return connection

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_connections": {}}

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(max_cost={self.max_cost:.10g}, device={self.device!r}, "
            f"shots={self.shots}, gradient={self.gradient!r})"
        )


def _job_device() -> str:
    try:
        return find_arn(hybrid_job.device())
    except ValueError:
        found = f"{hybrid_job.DEVICE_VARIABLE}={hybrid_job.device()!r}"
        raise ValueError(
            f"Braket needs device=, such as 'Garnet', except in a Hybrid Job on a QPU ({found}). "
            "`qtorch devices` lists the devices."
        ) from None


def _check_cap(given: object) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise ValueError(
            f"max_cost={given!r} must be a finite number of US dollars, zero or more: the most "
            "that this backend may ever spend."
        )
    return float(given)
