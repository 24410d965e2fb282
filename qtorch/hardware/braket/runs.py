"""Which runs share a budget, and what becomes of a run's tasks when it ends."""

import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import cache
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from pathlib import Path
from types import FrameType

from qtorch.billing.cost import Cost
from qtorch.hardware.braket import hybrid_job
from qtorch.hardware.braket.faults import ServiceError
from qtorch.hardware.braket.journal import Journal
from qtorch.hardware.braket.processes import Process
from qtorch.hardware.braket.records import Records, Run, price


def merge(records: Records, run: Run, other: Run) -> None:
    """From now on, what either run has spent counts against both."""
    absorbed = run.budget
    for each in records.runs.values():
        if each.budget == absorbed:
            each.budget = other.budget


def join_ranks(records: Records, run: Run, made: float) -> None:
    """Share a budget with the backends that the other ranks of a DDP job made for themselves.

    Lightning's first rank starts the others, and may have spent before there was a job to name.
    A process's second backend pairs with the second backends of the others.
    """
    # A start time is rounded down by up to a second.
    began = min(run.process.started + 1, made)
    for other in records.runs.values():
        launched_this = other.process.is_local and other.process.pid == os.getppid()
        if other.settings != run.settings or not (other.job == run.job or launched_this):
            continue
        if other.ended is None:
            overlaps = other.process.is_alive() or not other.process.is_local
        else:
            overlaps = other.ended >= began
        ours, theirs = (
            {r.process for r in records.runs.values() if (r.budget, r.job) == (budget, run.job)}
            for budget in (run.budget, other.budget)
        )
        if overlaps and other.process != run.process and not ours & theirs:
            merge(records, run, other)


def continue_earlier_job(records: Records, run: Run) -> None:
    """In a Hybrid Job, take over the budget of a backend of the job that this one continues.

    Each such budget goes to one backend on its device: to the first that asks, by preference with
    the same cap. No equal circuits are needed, since a job may restart from any checkpoint.
    """
    job = hybrid_job.current()
    if not job or any(r is not run and r.budget == run.budget for r in records.runs.values()):
        return
    jobs: dict[str, list[Run]] = {}
    for name, other in records.runs.items():
        jobs.setdefault(hybrid_job.of_run(name), []).append(other)
    taken = {other.budget for other in jobs.pop(job, [])}
    # The latest job comes first, because it may have left an older budget by `resume=False`.
    free = [
        other
        for earlier in filter(None, reversed(jobs))
        for other in jobs[earlier]
        if other.budget not in taken and other.settings.split()[0] == run.settings.split()[0]
    ]
    if free:
        merge(records, run, min(free, key=lambda other: other.settings != run.settings))


def spent_by_earlier_jobs(records: Records, run: Run) -> Cost:
    """The part of a run's budget that other Hybrid Jobs have used."""
    earlier = {
        name: other
        for name, other in records.runs.items()
        if other.budget == run.budget and hybrid_job.of_run(name) not in ("", hybrid_job.current())
    }
    listed = price(entry for entry in records.entries.values() if entry.run in earlier)
    return sum((other.settled for other in earlier.values()), listed)


def mark_replayable(records: Records, run: Run) -> None:
    """Let a later run replay the calls that had finished inside a command that was cut short."""
    for token, entry in records.charged_to(run.budget).items():
        payer = records.runs[entry.run]
        if entry.state == "delivered" and (payer is run or (run.job and payer.job == run.job)):
            records.change([token], state="stranded")


def notice_kills(records: Records, current: Run) -> None:
    """End the runs whose process was killed, and let a later run replay their calls."""
    job = hybrid_job.current()
    for name, run in records.runs.items():
        # An earlier Hybrid Job shares the budget from another machine too, but it has ended.
        is_sibling = run.budget == current.budget and hybrid_job.of_run(name) == job
        remote_sibling = is_sibling and not run.process.is_local
        if run.ended is None and not remote_sibling and not run.process.is_alive():
            run.ended = 0.0
            mark_replayable(records, run)


@cache
def end_at_exit(folder: Path, process: Process) -> None:
    """Record in this journal that the process's runs are over, when it exits."""
    # Unlike atexit, this also runs in the children of multiprocessing.
    Finalize(None, _end, args=(folder, process, _bootstrap_frame()), exitpriority=0)


def _bootstrap_frame() -> FrameType | None:
    """In a child of multiprocessing, the frame that calls its target and sets its exit code."""
    innermost = sys._current_frames().get(threading.main_thread().ident or 0)
    bootstrap = BaseProcess._bootstrap.__code__  # type: ignore[attr-defined]
    frames = (frame for frame, _ in traceback.walk_stack(innermost))
    return next((frame for frame in frames if frame.f_code is bootstrap), None)


def _has_crashed(bootstrap: FrameType | None) -> bool:
    if bootstrap is not None:
        # Multiprocessing catches a child's exception, and tells its exit handlers nothing of it.
        return bootstrap.f_locals.get("exitcode") != 0
    # An error at a prompt or in a notebook did not end the process.
    return hasattr(sys, "last_value") and not hasattr(sys, "ps1")


def _end(folder: Path, process: Process, bootstrap: FrameType | None) -> None:
    journal = Journal(folder)
    if not journal.path.exists():
        return
    crashed = _has_crashed(bootstrap)
    with suppress(ServiceError), journal.edit() as records:
        for name, run in records.runs.items():
            if run.process == process:
                run.ended = time.time()
                if crashed:
                    mark_replayable(records, run)
                elif not run.job:
                    _settle(records, name)


def _settle(records: Records, name: str) -> None:
    """Once a run has completed the work that it resumed, nothing of that work is replayed."""
    entries = records.charged_to(records.runs[name].budget)
    left = {token: e for token, e in entries.items() if e.state in ("open", "stranded")}
    if all(entry.downloaded and entry.run != name for entry in left.values()):
        records.change(left, state="delivered")
