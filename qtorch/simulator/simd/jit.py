"""Compiling kernels once for a machine."""

import functools
import hashlib
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch
from numba.core import event
from numba.core.dispatcher import Dispatcher

from qtorch.ir import operations
from qtorch.simulator.simd.disk_cache import CheckedCache
from qtorch.simulator.simd.lanes import CPU_FEATURES

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

#: `numba.njit` for a function that only kernels call, which needs no wrapper for Python.
inner: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    no_cpython_wrapper=True, **_OPTIONS
)


class _CompilationNotice(event.Listener):
    given = False

    def on_start(self, _: object) -> None:
        if not _CompilationNotice.given:
            _CompilationNotice.given = True
            logging.getLogger("qtorch").warning(
                "qtorch is compiling its kernels for this machine. Each takes a few seconds, once."
            )

    def on_end(self, _: object) -> None:
        pass


def announced() -> AbstractContextManager[None]:
    """A block in which the process's first compilation tells the user why there is a wait."""
    return event.install_listener("numba:compile", _CompilationNotice())


def cached(function: Callable[..., Any], **options: object) -> Dispatcher:
    """The function, compiled on its first call and kept in numba's cache on disk."""
    kernel = numba.njit(function, **_OPTIONS, **options)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        kernel._cache = CheckedCache(function)  # Where `cache=True` would put numba's own.
    return kernel


@functools.cache
def compiled(function: Callable[..., Any], dtype: torch.dtype) -> Callable[..., Any]:
    """A kernel for float32 or float64, from numba's cache on disk if it is there.

    Args:
        function: A function of a zero, whose type sets the precision, and then of integers: sizes
            and addresses. The kernel releases the GIL.
        dtype: The precision.
    """
    variant = FunctionType(function.__code__, function.__globals__)
    # Numba's cache notices a change only in the function's own file, and processes that add two
    # variants to one entry at once can mix them up. So each variant has a name of its own.
    variant.__qualname__ = f"{function.__name__}_{dtype.itemsize}_{_fingerprint()}"
    kernel = cached(variant)
    zero = numba.float64 if dtype == torch.float64 else numba.float32
    with announced():
        return kernel.compile((zero, *[numba.int64] * (function.__code__.co_argcount - 1)))


@functools.cache
def _fingerprint() -> str:
    """A hash of the CPU's features and of every file that a kernel may take code from."""
    files = [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(operations.__file__)]
    digest = hashlib.sha256(CPU_FEATURES.encode())
    for path in files:
        digest.update(path.read_bytes())
    digest.update(" ".join(operations.OPERATIONS).encode())
    return digest.hexdigest()[:12]
