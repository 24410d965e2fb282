"""A backend's budget, kept in the journal so that every copy and process draws on the same one."""

from __future__ import annotations

import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from qtorch.billing.cost import BudgetExceeded, Cost
from qtorch.hardware.braket import hybrid_job, runs
from qtorch.hardware.braket.faults import ServiceError
from qtorch.hardware.braket.journal import FOLDER_VARIABLE, Journal
from qtorch.hardware.braket.processes import Process, ddp_job, on_secondary_node
from qtorch.hardware.braket.records import Entry, Records, Run, price


def _new_id() -> str:
    return str(uuid.uuid4())


@dataclass
class PaidCall:
    """One `Braket.call()` block. If the block fails, a repeat can reuse all of its tasks.

    Attributes:
        ahead: The price of the tasks that the block is known to submit next.
    """

    name: str = field(default_factory=_new_id)
    process: Process = field(default_factory=Process.current)
    has_reserved: bool = False
    ahead: Cost = field(default_factory=Cost)


@dataclass
class Claim:
    """A journal entry that a call is using. `resumed` means that an earlier call created it."""

    token: str
    entry: Entry
    resumed: bool = False


class Reservation(NamedTuple):
    """The claims of one submission, and the costs of earlier runs to report to the user.

    Attributes:
        inherited: Other spending of an interrupted run, which counts against this budget now.
        abandoned: Tasks of interrupted calls that this call does not use. Each is reported once.
        earlier_jobs: What the Hybrid Jobs that this one continues have spent. Reported once.
    """

    claims: list[Claim]
    inherited: Cost
    abandoned: Cost
    earlier_jobs: Cost


class Ledger:
    """Reserves money before tasks are created, and finds the tasks that are already paid for."""

    def __init__(self, journal: Journal, device: str, max_cost: float, resume: bool) -> None:
        self.journal, self.device, self.max_cost, self.resume = journal, device, max_cost, resume
        self._begin_run()
        self._origin = self._run
        self._pickled = False
        # Remembered here too, so that losing the journal does not refill the budget.
        self._charges: dict[str, Cost] = {}
        self._told: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        self._pickled = True
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pickled=True)
        if not self._process.is_alive():
            self._begin_run()

    def spent(self) -> Cost:
        """Everything reserved so far."""
        records = self.journal.read()
        return self._total(records, self._register_run(records))

    def check(self, cost: Cost) -> None:
        """Raise `BudgetExceeded` if a cost cannot fit even when every reusable task is reused."""
        records = self.journal.read()
        run = self._register_run(records)
        reusable = self._reusable(records.charged_to(run.budget)).values()
        self._require_budget(records, run, cost, credit=price(reusable).dollars)

    def reserve(self, call: PaidCall, wanted: Sequence[tuple[str, Cost]]) -> Reservation:
        """Claim an entry for every key, or raise `BudgetExceeded` and claim none."""
        if on_secondary_node() and self.journal.is_default:
            raise ServiceError(
                "The machines of a DDP job share max_cost through the task journal. Pass journal= "
                f"a folder that they all mount, or set {FOLDER_VARIABLE} to one."
            )
        call.has_reserved = True
        with self.journal.edit() as records:
            is_first = self._run not in records.runs
            run = self._register_run(records)
            earlier_jobs = runs.spent_by_earlier_jobs(records, run) if is_first else Cost()
            own = records.charged_to(run.budget).keys()
            claims = self._claim(records, run, call, wanted)
            rest = call.ahead - price(claim.entry for claim in claims)
            call.ahead = rest if rest.dollars > 0 else Cost()
            inherited = records.charged_to(run.budget).keys() - own - {c.token for c in claims}
            is_new = not all(claim.resumed for claim in claims)
            # `check` assumed that the tasks of an interrupted run would be reused. If a new task is
            # needed, this run has diverged from that one, so the rest of the call must fit in full.
            self._pay(records, run, claims, call.ahead if is_new else Cost())
            abandoned = self._abandoned(records) if is_new else []
        inherited_cost = price(records.entries[token] for token in inherited)
        return Reservation(claims, inherited_cost, price(abandoned), earlier_jobs)

    def retry(self, call: PaidCall, failed: Claim, key: str, cost: Cost) -> Claim:
        """Claim an entry for a task's failed programs, or raise `BudgetExceeded`.

        If `key` is the failed task's own, the new entry replaces it. Otherwise both are kept.
        """
        with self.journal.edit() as records:
            run = self._register_run(records)
            if key == failed.entry.key:
                records.entries[failed.token] = failed.entry._replace(state="failed")
                claim = self._new_claim(call, key, failed.entry.order, cost)
            else:
                [claim] = self._claim(records, run, call, [(key, cost)])
            claim.entry = claim.entry._replace(retry_of=failed.entry.arn)
            self._pay(records, run, [claim], Cost())
        return claim

    def update(self, claim: Claim, **changes: Any) -> None:
        """Change fields of a claim's entry, and store the entry in the journal."""
        claim.entry = claim.entry._replace(**changes)
        self.journal.amend(claim.token, claim.entry)

    def finish(self, call: PaidCall, error: BaseException | None) -> None:
        """End a call. After an error, its tasks stay open for the next call with the same keys."""
        if not call.has_reserved and (error is None or not self.journal.path.exists()):
            return
        with self.journal.edit() as records:
            run = self._register_run(records)
            own = [(token, e) for token, e in records.entries.items() if e.run == self._run]
            used = [token for token, e in own if e.call == call.name and e.state == "open"]
            records.change(used, call=None, holder=None)
            if error is None:
                stranded = [token for token, entry in own if entry.state == "stranded"]
                records.change(used + stranded, state="delivered")
            elif used or not isinstance(error, Exception):
                runs.mark_replayable(records, run)
            self._total(records, run)

    def release(self, tokens: Iterable[str]) -> None:
        """Reopen tasks for a repeat of the call, since their results never reached the user."""
        with self.journal.edit() as records:
            for token in records.entries.keys() & tokens:
                entry = records.entries[token]
                if entry.run == self._run and entry.state in ("open", "delivered", "stranded"):
                    records.change([token], state="open", call=None, holder=None)

    def _begin_run(self) -> None:
        self._run, self._process = hybrid_job.new_run_id(), Process.current()
        self._made = time.time()
        runs.end_at_exit(self.journal.path.parent, self._process)

    def _register_run(self, records: Records) -> Run:
        """Add this run to the records, with the budget of its copies, ranks and earlier jobs."""
        settings = f"{self.device} ${self.max_cost}"
        new = Run(self._run, self._origin, settings, self._process, pickled=False)
        run = records.runs.setdefault(self._run, new)
        run.pickled |= self._pickled
        for other in records.runs.values():
            if other.origin == self._origin:
                runs.merge(records, run, other)
        if job := ddp_job():
            run.job = job
            runs.join_ranks(records, run, self._made)
        if self.resume:
            runs.continue_earlier_job(records, run)
        runs.notice_kills(records, run)
        return run

    def _claim(
        self, records: Records, run: Run, call: PaidCall, wanted: Sequence[tuple[str, Cost]]
    ) -> list[Claim]:
        waiting = self._reusable_tokens(records, {key for key, _ in wanted})
        orders = count(1 + max((entry.order for entry in records.entries.values()), default=-1))
        claims = []
        for key, cost in wanted:
            if not waiting[key]:
                claims.append(self._new_claim(call, key, next(orders), cost))
                continue
            token = waiting[key].pop()
            entry = records.entries[token]
            # Only an unread result shows that this run continues the one that paid. Equal circuits
            # alone do not: testing a checkpoint repeats the circuits of its fit's validation.
            if not entry.downloaded:
                runs.merge(records, run, records.runs.get(entry.run, run))
            records.entries[token] = entry = entry._replace(
                run=self._run, state="open", dismissed=False, call=call.name, holder=call.process
            )
            if entry.arn is None:  # The task may still have to be created, at today's price.
                entry = entry._replace(dollars=max(entry.dollars, cost.dollars))
            claims.append(Claim(token, entry, resumed=True))
        return claims

    def _new_claim(self, call: PaidCall, key: str, order: int, cost: Cost) -> Claim:
        entry = Entry(key, order, self._run, cost.dollars, cost.circuits, cost.shots)
        entry = entry._replace(
            call=call.name, holder=call.process, device=self.device, reserved=time.time()
        )
        return Claim(_new_id(), entry)

    def _pay(self, records: Records, run: Run, claims: list[Claim], ahead: Cost) -> None:
        """Record the claims, if there is room for what they add to the bill and for `ahead`."""
        paid = price(records.entries[claim.token] for claim in claims if claim.resumed)
        self._require_budget(records, run, price(claim.entry for claim in claims) - paid + ahead)
        records.entries |= {claim.token: claim.entry for claim in claims}

    def _abandoned(self, records: Records) -> list[Entry]:
        found = self._reusable(
            {t: e for t, e in records.entries.items() if e.is_outstanding and t not in self._told}
        )
        self._told |= found.keys()
        return list(found.values())

    def _reusable_tokens(self, records: Records, keys: set[str]) -> dict[str, list[str]]:
        """The tokens that can be picked up for each key, the earliest last."""
        waiting = defaultdict(list)
        matches = self._reusable({t: e for t, e in records.entries.items() if e.key in keys})
        for token, entry in sorted(matches.items(), key=lambda match: -match[1].order):
            if self.resume or entry.run == self._run:
                waiting[entry.key].append(token)
        return waiting

    def _reusable(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        """The entries that no running call holds, and that this run has not already received."""
        busy = {each for each in {e.holder for e in entries.values()} if each and each.is_alive()}
        return {
            token: entry
            for token, entry in entries.items()
            if (entry.state == "open" and entry.holder not in busy)
            or (entry.state == "stranded" and entry.run != self._run)
        }

    def _total(self, records: Records, run: Run) -> Cost:
        entries, known = records.charged_to(run.budget), self._charges
        # Until this run is recorded, another backend may yet take over an earlier job's charges.
        jobs = ("", hybrid_job.of_run(self._run))
        self._charges = known | {
            token: entry.cost
            for token, entry in entries.items()
            if (not entry.downloaded or token not in known) and hybrid_job.of_run(entry.run) in jobs
        }
        # A task that the journal no longer lists was either added to a settled sum, or lost.
        unlisted = sum((cost for token, cost in known.items() if token not in entries), Cost())
        settled = sum((r.settled for r in records.runs.values() if r.budget == run.budget), Cost())
        return price(entries.values()) + max(settled, unlisted, key=lambda cost: cost.dollars)

    def _require_budget(self, records: Records, run: Run, cost: Cost, credit: float = 0.0) -> None:
        remembered = self._charges
        try:
            BudgetExceeded.check(cost, self._total(records, run), self.max_cost, credit)
        except BudgetExceeded as refusal:
            # A refused call resumes nothing, so it inherits no spending.
            self._charges = remembered
            others = (r for r in records.runs.values() if r.origin != self._origin)
            if any(r.budget == run.budget and (r.ended is not None or not run.job) for r in others):
                refusal.add_note(
                    "That includes the spending of the interrupted run or Hybrid Job that this one "
                    "continues. resume=False leaves its tasks alone and starts a new budget."
                )
            raise
