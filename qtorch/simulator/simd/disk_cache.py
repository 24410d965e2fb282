"""Numba's cache on disk, with a checksum, so that a damaged kernel is compiled again.

Numba itself would raise a pickle error or, if the damage is in the machine code, crash.
"""

import pickle
import zlib

from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler import CompileResult


class _WithChecksum(CompileResultCacheImpl):
    def reduce(self, result: CompileResult) -> tuple[int, bytes]:
        data = serialize.dumps(super().reduce(result))
        return zlib.crc32(data), data

    def rebuild(self, context: BaseContext, stored: tuple[int, bytes]) -> CompileResult:
        checksum, data = stored
        if zlib.crc32(data) != checksum:
            raise pickle.UnpicklingError("The kernel has changed since it was stored.")
        return super().rebuild(context, pickle.loads(data))


class CheckedCache(FunctionCache):
    """One function's entries."""

    _impl_class = _WithChecksum

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        """The stored kernel, or None if there is none that is whole."""
        try:
            return super().load_overload(signature, context)
        except Exception:  # Damaged pickles raise errors of every kind.
            try:
                self.flush()  # Saving reads the index first, and that may be the damaged file.
            except OSError:
                self.disable()
            return None
