"""Running jobs on threads that live only as long as the job.

With no pool there is nothing for a fork to break, or for the interpreter to shut down while a
user's thread still trains.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def on_threads(jobs: Sequence[Callable[[], T]], first_here: bool = True) -> list[T]:
    """Each job's result, from a new thread each. The first job may take the calling thread."""
    results: list[Any] = [None] * len(jobs)
    errors: list[BaseException] = []
    # Not `Thread.join`, which treats a thread as finished once Ctrl-C has interrupted the wait.
    finished = [threading.Event() for _ in jobs]

    def work(index: int) -> None:
        try:
            results[index] = jobs[index]()
        except BaseException as error:
            errors.append(error)
        finally:
            finished[index].set()

    first_threaded = 1 if first_here else 0
    for index in range(first_threaded, len(jobs)):
        try:
            threading.Thread(target=work, args=(index,)).start()
        except RuntimeError:  # Python 3.12 starts no thread while it shuts down.
            work(index)
    if first_here:
        work(0)
    # Jobs write to the caller's tensors, which Ctrl-C must not free before they have finished.
    while not all(event.is_set() for event in finished):
        try:
            for event in finished:
                event.wait()
        except BaseException as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return results
