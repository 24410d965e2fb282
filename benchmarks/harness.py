"""What a benchmark is, and how one contender is measured."""

import ctypes
import importlib
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

Contender = Callable[[], Callable[[], object]]

SECONDS_PER_CONTENDER = 0.6
MIN_CALLS = 5
#: A call that takes longer than this is repeated only once.
SLOW_SECONDS = 2.0
#: Here page faults would slow the peers, which allocate far more, several times over and unevenly.
TOPICS_THAT_REUSE_MEMORY = (
    "circuits",
    "qnodes",
    "fourier",
    "kan",
    "derivatives",
    "noise",
    "states",
)


@dataclass(frozen=True)
class Case:
    """One piece of work, done by each contender in turn.

    A contender sets itself up, in an empty working folder, and returns the call to be timed. The
    first one is qtorch. With `agree`, the arrays that the calls return must match that closely.
    """

    table: str
    row: str
    contenders: dict[str, Contender]
    agree: float | None = None


@dataclass(frozen=True)
class Measurement:
    """The median and the first call's seconds, and the peak memory that the calls added."""

    seconds: float
    first_seconds: float
    megabytes: float
    result: object


def cases(topic: str) -> list[Case]:
    """The cases of `benchmarks/<topic>.py`."""
    return list(importlib.import_module(f"benchmarks.{topic}").cases())


def process(*args: str) -> Callable[[], object]:
    """A new Python process, from its start to its end, which can import the benchmarks."""
    settings = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    command = [sys.executable, *args]
    return partial(subprocess.run, command, env=settings, check=True, capture_output=True)


def measure(topic: str, index: int, name: str, folder: str) -> Measurement:
    """Measure in this process, which must be a fresh one for the memory figure to hold."""
    if topic in TOPICS_THAT_REUSE_MEMORY:
        _never_return_memory()
    case = cases(topic)[index]
    os.chdir(folder)
    call = case.contenders[name]()
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of the set-up.
    before = _peak_megabytes()
    first, result = _timed(call)
    times = [_timed(call)[0]]
    while times[0] < SLOW_SECONDS and (
        len(times) < MIN_CALLS or sum(times) < SECONDS_PER_CONTENDER
    ):
        times.append(_timed(call)[0])
    kept = None if case.agree is None else _as_array(result)
    return Measurement(statistics.median(times), first, _peak_megabytes() - before, kept)


def _never_return_memory() -> None:
    """As MALLOC_MMAP_MAX_=0 with the highest MALLOC_TRIM_THRESHOLD_."""
    mallopt, mmap_max, trim_threshold = ctypes.CDLL(None).mallopt, -4, -1
    mallopt(mmap_max, 0)
    mallopt(trim_threshold, 2**31 - 1)


def _timed(call: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _as_array(result: object) -> object:
    import numpy as np

    return np.asarray(result.detach() if hasattr(result, "detach") else result)


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
