"""What the journal knows of runs and tasks, and when it may forget them."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from qtorch.billing.cost import Cost
from qtorch.hardware.braket.processes import Process

_DAY = 86_400
_RETENTION = 90 * _DAY


@dataclass
class Run:
    """A backend and its copies, for as long as the process that made it lives.

    Attributes:
        budget: Runs with the same budget share one `max_cost`.
        origin: The run in which the backend was first made, before any unpickling.
        settings: The device and cap, by which DDP ranks recognise each other's backend.
        process: The process that made it.
        job: The DDP job that it has taken part in.
        ended: When that process exited; 0 if it was killed, and None while that is unknown.
        pickled: Whether a pickle may outlive it and draw on its budget. Format 1 did not say.
        settled: The price of its tasks that the journal no longer lists.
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
    """One task, recorded before it is created. Its id is the client token that creates it.

    Attributes:
        key: A hash of everything that is sent.
        order: Entries with the same key are picked up in this order.
        run: The run that pays for it.
        dollars: Its price.
        circuits: How many programs it holds.
        shots: The shots of all those together.
        state: `open` until its call finishes and then `delivered`, or `stranded` if the command
            around that call was cut short. `failed` is charged and `withdrawn` was never created.
        arn: Its ARN, once Braket has confirmed it.
        retry_of: The ARN of the task whose failed programs it repeats.
        downloaded: Whether its result has been read.
        call: The call that is using it.
        holder: The process of that call.
        device: The ARN of its device.
        reserved: When it was first recorded, in seconds since 1970.
        dismissed: Whether it is left out of lists. It can still be picked up.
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
        """What it counts for in a budget."""
        return price([self])

    @property
    def is_outstanding(self) -> bool:
        """Whether it is paid for, and nobody has read its result or given it up."""
        return self.state == "open" and not self.downloaded and not self.dismissed

    @property
    def has_expired(self) -> bool:
        """Whether Braket has forgotten it, so that it can no longer be picked up."""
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
        """Those that are new or changed."""
        return Records(
            {name: run for name, run in self.runs.items() if run != earlier.runs.get(name)},
            {t: e for t, e in self.entries.items() if e is not earlier.entries.get(t)},
        )

    def pruned(self) -> Records:
        """Without the tasks of budgets whose runs are over and have left nothing to pick up.

        Their sums stay while a pickle, or a DDP rank that starts late, may draw on the budget.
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
            r.budget for r in runs.values() if r.pickled or now - (r.ended or 0) < _DAY
        }
        return Records({name: run for name, run in runs.items() if run.budget in live}, entries)

    def __len__(self) -> int:
        return len(self.runs) + len(self.entries)
