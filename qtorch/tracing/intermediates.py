"""The memory that a traced function has made for itself, which is all that it may write to.

A write to any other memory is a side effect, which a trace would not repeat.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from qtorch.tracing.symbolic import Symbolic, Untraceable


class Intermediates:
    """Each such storage with all its views, so that a write to one of them shows in the others."""

    def __init__(self) -> None:
        #: By address, the tensors that do not share their codes yet. The storage's owner is first.
        self._views: dict[int | None, list[Tensor]] = {}
        self._codes: dict[int | None, np.ndarray] = {}

    @property
    def were_written(self) -> bool:
        """Whether the function has changed any tensor that varies, in place."""
        return bool(self._codes)

    def follow(self, given: Sequence[Tensor], results: Sequence[Tensor], is_move: bool) -> None:
        """Note the tensors that a torch call has made. Only a move makes views that may change."""
        addresses, ids = set(map(memory, given)), set(map(id, given))
        for tensor in results:
            address = memory(tensor)
            if address not in addresses:
                # Memory that torch has borrowed, as from a NumPy array, cannot be resized.
                if address and tensor.untyped_storage().resizable():
                    self._views[address] = [tensor]
            elif is_move and address in self._views and tensor.dtype == given[0].dtype:
                self._views[address].append(tensor)
            elif id(tensor) not in ids:  # As from `detach`, which shares values but not gradients.
                self.seal([tensor])

    def seal(self, tensors: Sequence[Tensor]) -> None:
        """Refuse later writes to these tensors, since they may have aliases of other kinds."""
        for tensor in tensors:
            self._views.pop(memory(tensor), None)

    def shared_codes(
        self, target: Tensor, symbolic: Callable[[Tensor], Symbolic]
    ) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Before a write, codes for the target and its views that overlap as their entries do."""
        address = memory(target)
        if address not in self._views:
            raise Untraceable("it changes a tensor in place that may share its memory")
        views, self._views[address] = self._views[address], []
        if address not in self._codes:
            size = target.untyped_storage().nbytes() // target.element_size()
            self._codes[address] = np.zeros(size, np.int64)
            _laid_out(self._codes[address], views[0])[...] = symbolic(views[0]).codes
        for view in views:
            if memory(view) == address:
                yield view, _laid_out(self._codes[address], view)


def memory(tensor: Tensor) -> int | None:
    """The address of a tensor's storage. One that `torch.func` has wrapped has none."""
    try:
        return tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return None


def _laid_out(codes: np.ndarray, like: Tensor) -> np.ndarray:
    strides = [stride * codes.itemsize for stride in like.stride()]
    return as_strided(codes[int(like.storage_offset()) :], like.shape, strides)
