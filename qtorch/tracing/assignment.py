"""The tracer's rules for `target[index] = value`, where the index is fixed or is a mask."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch._torch import tree_map_only
from qtorch.tracing.symbolic import Symbolic, Untraceable
from qtorch.tracing.torch_rules import arithmetic_rule, cast, where

#: These have finite slopes, so the entries that a mask leaves out cannot make a gradient NaN.
_AFFINE = frozenset(
    """add __add__ __radd__ sub __sub__ rsub __rsub__ mul __mul__ __rmul__ div __truediv__
    neg""".split()
)
HIDDEN_SHAPE = "it picks entries by a mask, so their number depends on its values"


class Selection(NamedTuple):
    """`entries[mask]`. It has no fixed shape, so it can only be assigned through the same mask."""

    entries: Symbolic
    mask: np.ndarray

    def after(self, name: str, *others: object) -> "Selection":
        """The result of arithmetic with plain numbers, as in `angles[mask] += pi`."""
        rule = arithmetic_rule(name) if name in _AFFINE else None
        is_float = self.entries.dtype in (torch.float32, torch.float64)
        if not (rule and is_float and all(isinstance(each, int | float) for each in others)):
            raise Untraceable(HIDDEN_SHAPE)
        return self._replace(entries=rule(self.entries, *others))


def assigned_by_mask(target: Symbolic, mask: Symbolic, value: Symbolic | Selection) -> Symbolic:
    """The target after an assignment through a mask on its first dimensions."""
    if isinstance(value, Selection):
        fits = value.entries.codes.shape == target.codes.shape
        entries = value.entries if fits and np.array_equal(value.mask, mask.codes) else None
    else:
        entries = value.with_codes(value.codes.reshape(())) if value.codes.size == 1 else None
    if entries is None:
        raise Untraceable(HIDDEN_SHAPE)
    later = range(mask.codes.ndim, target.codes.ndim)
    condition = mask.with_codes(np.expand_dims(mask.codes, tuple(later)))
    return where(condition, cast(entries, target.dtype), target)


def assigned(target: Symbolic, index: Any, value: Symbolic) -> Symbolic:
    """The target after an assignment through a fixed index."""
    codes, index = torch.from_numpy(target.codes.copy()), tree_map_only(Tensor, Tensor.cpu, index)
    places = torch.arange(codes.numel(), device="cpu").view(codes.shape)[index]
    if places.unique().numel() < places.numel():  # Torch leaves the outcome undefined.
        raise Untraceable("it assigns to one entry twice at once")
    codes[index] = torch.from_numpy(cast(value, target.dtype).codes.copy())
    return target.with_codes(codes.numpy())
