"""Recording a user's function on a batch, also if it was written for one row."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.checkpointing import keeping_random_state
from qtorch.tracing.pennylane.recording import Recording, record
from qtorch.tracing.tracer import Tracer


class Recordings(NamedTuple):
    """One recording of the whole batch or, `by_row`, the first row's and lazily the others'."""

    first: Recording
    by_row: bool
    others: Iterator[Recording]


def record_rows(
    function: Callable[[Tensor], object],
    inputs: Tensor,
    new_tracer: Callable[[Tensor], Tracer | None],
    takes_batches: dict[int, bool],
) -> Recordings:
    """Call a function on `(rows, features)` as PennyLane would, or row by row where that is wrong.

    Args:
        function: A PennyLane function of the inputs alone.
        inputs: The batch, or one row.
        new_tracer: Gives the tracer for a call with these inputs, if any.
        takes_batches: A cache, by size, of whether the function broadcasts over a square batch.
    """

    def call(given: Tensor) -> Recording:
        return record(partial(function, given), new_tracer(given))

    if inputs.dim() < 2:
        return Recordings(call(inputs), False, iter(()))
    rows, features = inputs.shape
    # The function may change its input in place, so the calls on single rows need a clean copy.
    batch_error, untouched = None, inputs.clone()
    try:
        whole = call(inputs)
        fits = whole.tape.batch_size == rows or (whole.tape.batch_size is None and rows == 1)
    except Exception as error:
        batch_error, fits = error, False
    # In a square batch, `inputs[k]` has the right length and the wrong meaning.
    if fits and rows == features > 1:
        if whole.tracer and whole.tracer.rows_intact:
            takes_batches[rows] = True
        elif whole.tracer or rows not in takes_batches:
            takes_batches[rows] = _takes_one_more_row(function, inputs)
        fits = takes_batches[rows]
    if fits:
        return Recordings(whole, False, iter(()))
    try:
        first = call(untouched[0].clone())
    except Exception as error:
        if batch_error is None:
            return Recordings(whole, False, iter(()))
        if str(error) != str(batch_error):
            batch_error.add_note(f"Called with one row, it raises {type(error).__name__}: {error}")
        raise batch_error from None
    others = (record(partial(function, untouched[k].clone())) for k in range(1, rows))
    return Recordings(first, True, others)


def _takes_one_more_row(function: Callable[[Tensor], object], inputs: Tensor) -> bool:
    longer = torch.cat([inputs, inputs[:1]]).detach()
    try:
        with keeping_random_state(inputs), torch.no_grad():
            return bool(record(partial(function, longer)).tape.batch_size == len(longer))
    except Exception:
        return False
