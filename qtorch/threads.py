"""Running jobs on threads that live only as long as the job.

With no pool there is nothing for a fork to break, or for the interpreter to shut down while a
user's thread still trains.
"""

import _thread
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


def on_threads(jobs: Sequence[Callable[[], T]], first_here: bool = True) -> list[T]:
    """Each job's result, from a new thread each. The first job may take the calling thread."""
    results: list[Any] = [None] * len(jobs)
    errors: list[BaseException] = []
    # Plain locks and `_thread`, since Ctrl-C can leave `Thread.start` and `Event.wait` half done.
    running, finished = ([threading.Lock() for _ in jobs] for _ in range(2))

    def work(index: int) -> None:
        with running[index]:
            try:
                if not errors:
                    results[index] = jobs[index]()
            except BaseException as error:
                errors.append(error)
        finished[index].release()

    for lock in finished:
        lock.acquire()
    try:
        for index in range(1 if first_here else 0, len(jobs)):
            try:
                _thread.start_new_thread(work, (index,))
            except RuntimeError:  # Python 3.12 starts no thread while it shuts down.
                work(index)
        if first_here:
            work(0)
        for lock in finished:
            lock.acquire()
    except BaseException as error:
        errors.append(error)
        _wait_for(running)
    if errors:
        raise errors[0]
    return results


def _wait_for(locks: Sequence[AbstractContextManager[object]]) -> None:
    """Jobs write to the caller's tensors, which no further Ctrl-C may free before they end."""
    while True:
        with suppress(KeyboardInterrupt):
            for lock in locks:
                with lock:
                    pass
            return
