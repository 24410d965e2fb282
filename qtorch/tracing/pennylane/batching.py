"""Recording a user's function on a batch, also if it was written for one row.

A batch is read as PennyLane reads it wherever that gives a proper result, which is one that does
not rely on the batch being short or square. Otherwise it is read row by row.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from qtorch._torch import is_transformed
from qtorch.checkpointing import keeping_random_state
from qtorch.tracing.call_sites import users_caller
from qtorch.tracing.pennylane.recording import Recording, record
from qtorch.tracing.tracer import Tracer

#: A PennyLane function of the inputs alone.
Function: TypeAlias = Callable[[Tensor], object]

_NUMBERS = Tensor | np.ndarray | np.number | float
_MAX_TRIAL_ENTRIES = 2**20
_MIXES_ROWS = (
    "{name} mixes the rows of a batch, as it does in PennyLane, so each row's result depends on "
    "the others. If it is written for one row, call torch.vmap(layer)(x), which gives each row a "
    "call of its own. If the rows are meant to mix, do that before the layer."
)
_TRANSPOSED = (
    "{name} is written for one row, and is run row by row. PennyLane would take this batch of "
    "{rows} by {rows} whole, mix up its rows and features, and give other results. To make the "
    "reading explicit, call torch.vmap(layer)(x)."
)
_AMBIGUOUS = (
    "{name} was given {rows} rows of {rows} features, and can be read in two ways that give "
    "different results: as written for one row, or as mixing exactly {rows} rows. For one row at a "
    "time, call torch.vmap(layer)(x). If the rows are meant to mix, do that before the layer."
)


class Recordings(NamedTuple):
    """One recording of the whole batch or, with `by_row`, the first row's and lazily the rest."""

    first: Recording
    by_row: bool
    others: Iterator[Recording]


class BatchReading:
    """What a function's calls have shown of whether it takes a batch or one row.

    Args:
        warns: Whether to say, once, that the function mixes rows.
        takes_batches: The answer, if it is known already.
    """

    def __init__(self, warns: bool = True, takes_batches: bool | None = None) -> None:
        self._warns = warns
        #: From the latest batch that could not be misread.
        self._takes_batches = takes_batches
        #: For the shapes that have been looked at with a tracer.
        self._by_shape: dict[torch.Size, bool] = {}

    def needs_tracer(self, inputs: Tensor) -> bool:
        """Whether reading this batch takes a tracer, even if no trace is wanted."""
        is_batch = inputs.dim() == 2 and len(inputs) > 1
        return is_batch and not self._takes_batches and inputs.shape not in self._by_shape

    def record(
        self,
        name: str,
        function: Function,
        inputs: Tensor,
        new_tracer: Callable[[Tensor], Tracer | None],
        is_pure: Callable[[], bool],
    ) -> Recordings:
        """Call a function on `(rows, features)`, or on each row, or on the one row that it gets.

        Args:
            name: What messages call it.
            function: The function.
            inputs: The batch, or one row.
            new_tracer: Gives the tracer for a call with these inputs, if any.
            is_pure: Says after a call whether further calls would go unnoticed.
        """

        def call(given: Tensor) -> Recording:
            return record(partial(function, given), new_tracer(given))

        if inputs.dim() < 2:
            return Recordings(call(inputs), False, iter(()))
        # A function for one row may write to its input, so the rows come from an untouched copy.
        batch_error, untouched, rows = None, inputs.clone(), len(inputs)
        try:
            whole = call(inputs)
            broadcasts = _broadcasts(whole, rows)
        except Exception as error:
            batch_error, broadcasts = error, False
        if broadcasts and self._is_proper(name, function, untouched, whole, is_pure):
            return Recordings(whole, False, iter(()))
        try:
            first = call(untouched[0].clone())
        except Exception as error:
            if batch_error is None:
                return Recordings(whole, False, iter(()))
            if str(error) != str(batch_error):
                batch_error.add_note(
                    f"Called with one row, it raises {type(error).__name__}: {error}"
                )
            raise batch_error from None
        if broadcasts and rows == inputs.shape[1] > 1 and self._warns:
            self._warns = False
            warnings.warn(_TRANSPOSED.format(name=name, rows=rows), stacklevel=users_caller()[0])
        self._takes_batches = self._by_shape[inputs.shape] = False
        others = (record(partial(function, untouched[k].clone())) for k in range(1, rows))
        return Recordings(first, True, others)

    def _is_proper(
        self,
        name: str,
        function: Function,
        inputs: Tensor,
        whole: Recording,
        is_pure: Callable[[], bool],
    ) -> bool:
        """Whether a call that gave one result for each row has understood the batch as one."""
        (rows, features), tracer = inputs.shape, whole.tracer
        # With no more rows than features, code for one row may get through a batch by chance.
        may_be_chance = rows <= features and not self._takes_batches
        if may_be_chance and self._takes_batches is False:
            return False
        if tracer is None:
            return self._by_shape.get(inputs.shape, True)
        parameters, labels = _parameters(whole), tracer.row_labels
        if labels.picks_a_row(parameters):
            return False
        # Further calls tell more, but a function with side effects would count them.
        may_try = cache(lambda: labels.failed or is_pure())
        if may_be_chance and may_try() and _is_for_one_row(name, function, inputs, whole):
            return False
        is_row_wise = not (tracer.failure or tracer.exported) and labels.are_in_order(parameters)
        if self._warns and rows > 1 and (labels.reads_length or not is_row_wise):
            mixes = tracer.combines_rows or labels.combines_rows
            if may_try():
                # Under a transform the values may be hidden, which proves nothing.
                mixes = _differs_by_row(function, inputs, whole) and (mixes or not is_transformed())
            if mixes:
                self._warns = False
                warnings.warn(_MIXES_ROWS.format(name=name), stacklevel=users_caller()[0])
        self._by_shape[inputs.shape] = True
        if rows > 1 and (is_row_wise or rows != features):
            self._takes_batches = True
        return True


def _broadcasts(recording: Recording, rows: int) -> bool:
    size = recording.tape.batch_size
    return bool(size == rows or (size is None and rows == 1))


def _parameters(recording: Recording) -> list[object]:
    return list(recording.tape.get_parameters(trainable_only=False))


def _trial(function: Function, inputs: Tensor) -> Recording:
    with keeping_random_state(inputs):
        return record(partial(function, inputs.clone()))


def _differs_by_row(function: Function, inputs: Tensor, whole: Recording) -> bool:
    """Whether the function also takes single rows, and gives them other gates than in a batch."""
    in_batch = _parameters(whole)
    # One row alone could be that of a maximum, or the first of a cumulative sum.
    for row in (0, -1):
        try:
            single = _trial(function, inputs[row])
            if single.tape.batch_size is not None:
                return False
        except Exception:
            return False
        alone = _parameters(single)
        if len(alone) != len(in_batch):
            return True
        if not all(_is_row_of(each, own, row) for each, own in zip(in_batch, alone, strict=True)):
            return True
    return False


def _is_row_of(in_batch: object, alone: object, row: int) -> bool:
    if not (isinstance(in_batch, Tensor | np.ndarray) and isinstance(alone, _NUMBERS)):
        return True  # Such as a sparse matrix, which has no batch.
    whole, own = torch.as_tensor(in_batch), torch.as_tensor(alone)
    part = whole[row] if whole.dim() > own.dim() else whole
    try:
        return torch.allclose(part, own.to(part), rtol=1e-3, atol=1e-4, equal_nan=True)
    except RuntimeError:  # The shapes differ, or `vmap` or `export` hides the values.
        return False


def _is_for_one_row(name: str, function: Function, inputs: Tensor, whole: Recording) -> bool:
    """Whether a function that took a short batch takes one row, but no longer batch."""
    rows, features = inputs.shape
    length = max(rows, min(features, _MAX_TRIAL_ENTRIES // features)) + 1
    length += length == features
    try:
        longer = inputs[torch.arange(length, device=inputs.device) % rows]
        if _broadcasts(_trial(function, longer), length):
            return False
    except Exception as error:
        # As in `matrix @ inputs`, where the matrix may act on the features or on the rows.
        if rows == features > 1 and _differs_by_row(function, inputs, whole):
            raise ValueError(_AMBIGUOUS.format(name=name, rows=rows)) from error
    try:
        return _trial(function, inputs[0]).tape.batch_size is None
    except Exception:
        return False
