"""What the journal knows of runs and tasks, and when it may forget them."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from qtorch.billing.cost import Cost
from qtorch.hardware.braket import hybrid_job
from qtorch.hardware.braket.processes import Process

_DAY = 86_400
_RETENTION = 90 * _DAY


@dataclass
class Run:
    """A backend and its copies, for as long as the process that made it lives.

    Attributes:
        budget: Runs with the same budget share one `max_cost`.
        origin: The id of the run in which the backend was first made, before any unpickling.
        settings: The device and cap, by which DDP ranks recognise each other's backend.
        process: The process that made the backend.
        job: The DDP job that the run has taken part in.
        ended: When the process exited; 0 if it was killed, and None while that is unknown.
        pickled: Whether a pickled backend may outlive the run and spend its budget. True for
            format 1, which did not record this.
        settled: The total price of the run's tasks that have been pruned from the journal.
    """

    budget: str
    origin: str
    settings: str
    process: Process
    job: str | None = None
    ended: float | None = None
    pickled: bool = True
    settled: Cost = field(default_factory=Cost)

    def __post_init__(self) -> None:
        self.process = Process(*self.process)
        if isinstance(self.settled, dict):
            self.settled = Cost(**self.settled)


class Entry(NamedTuple):
    """One task, recorded before it is created, under the client token of its create request.

    Attributes:
        key: A hash of everything that is sent.
        order: Entries with the same key are picked up in this order.
        run: The id of the run that pays for the task.
        dollars: The task's price.
        circuits: How many programs the task holds.
        shots: The shots of all those programs together.
        state: One of these strings, which are part of the file format:
            `open`: reserved or submitted, by a call that has not finished successfully.
            `delivered`: the call finished, so the result is never reused.
            `stranded`: the call finished, but the script or fit around it was then interrupted.
                A later run may replay the result instead of paying again.
            `failed`: failed or cancelled, and still counted against the budget.
            `withdrawn`: never created, and not counted.
        arn: The task's ARN, once Braket has confirmed it.
        retry_of: The ARN of the task whose failed programs this one repeats.
        downloaded: Whether the result has been read.
        call: The name of the `PaidCall` that is using the task.
        holder: The process of that call.
        device: The ARN of the device.
        reserved: When the task was first recorded, in seconds since 1970.
        dismissed: Whether `qtorch tasks list` leaves the task out. It can still be reused.
    """

    key: str
    order: int
    run: str
    dollars: float
    circuits: int
    shots: int
    state: Literal["open", "delivered", "stranded", "failed", "withdrawn"] = "open"
    arn: str | None = None
    retry_of: str | None = None
    downloaded: bool = False
    call: str | None = None
    holder: Process | None = None
    device: str = ""
    reserved: float = 0.0
    dismissed: bool = False

    @classmethod
    def load(cls, fields: dict[str, Any]) -> Entry:
        """The entry that was stored with these fields."""
        holder = fields.get("holder")
        return cls(**fields | {"holder": Process(*holder)} if holder else fields)

    @property
    def cost(self) -> Cost:
        """What the task counts for in a budget."""
        return price([self])

    @property
    def is_outstanding(self) -> bool:
        """Whether the task is paid for, and its result has been neither read nor dismissed."""
        return self.state == "open" and not self.downloaded and not self.dismissed

    @property
    def has_expired(self) -> bool:
        """Whether the task is older than Braket's retention period, and so cannot be reused."""
        return time.time() - self.reserved > _RETENTION


def price(entries: Iterable[Entry]) -> Cost:
    """What these entries count for in a budget."""
    charged = [entry for entry in entries if entry.state != "withdrawn"]
    circuits, shots = sum(e.circuits for e in charged), sum(e.shots for e in charged)
    return Cost() + Cost(sum(e.dollars for e in charged), len(charged), circuits, shots)


@dataclass
class Records:
    """All that a journal holds: runs by their id, and entries by their token."""

    runs: dict[str, Run] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)

    def copy(self) -> Records:
        """Records that can be changed without changing these."""
        runs = {name: copy.copy(run) for name, run in self.runs.items()}
        return Records(runs, dict(self.entries))

    def change(self, tokens: Iterable[str], **fields: Any) -> None:
        """Set fields of these entries."""
        self.entries |= {token: self.entries[token]._replace(**fields) for token in tokens}

    def charged_to(self, budget: str) -> dict[str, Entry]:
        """The entries that count against a budget."""
        runs = {name for name, run in self.runs.items() if run.budget == budget}
        return {token: entry for token, entry in self.entries.items() if entry.run in runs}

    def since(self, earlier: Records) -> Records:
        """The records that are new or changed since `earlier`."""
        return Records(
            {name: run for name, run in self.runs.items() if run != earlier.runs.get(name)},
            {t: e for t, e in self.entries.items() if e is not earlier.entries.get(t)},
        )

    def pruned(self) -> Records:
        """The records without the tasks of budgets whose runs ended with nothing left to reuse.

        Their totals stay in `Run.settled` while a pickle, a late DDP rank or a later Hybrid Job
        may use the budget.
        """
        now, runs = time.time(), self.copy().runs
        # A run that seems killed may be alive in another container, or after a change of the clock.
        killed = {name for name, run in runs.items() if run.ended == 0}
        needed = {
            entry.run
            for entry in self.entries.values()
            if entry.is_outstanding
            or (
                (entry.state in ("open", "stranded") or entry.run in killed)
                and not entry.has_expired
            )
        }
        active = {r.budget for name, r in runs.items() if name in needed or r.ended is None}
        finished = {name for name, run in runs.items() if run.budget not in active}
        entries = {}
        for token, entry in self.entries.items():
            if entry.run in finished:
                runs[entry.run].settled += entry.cost
            else:
                entries[token] = entry
        live = active | {
            r.budget
            for name, r in runs.items()
            if r.pickled or hybrid_job.of_run(name) or now - (r.ended or 0) < _DAY
        }
        return Records({name: run for name, run in runs.items() if run.budget in live}, entries)

    def __len__(self) -> int:
        return len(self.runs) + len(self.entries)
