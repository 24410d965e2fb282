"""Many calls of one circuit as a single job, with more rows or more copies."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from qtorch.ir.expressions import Leaf
from qtorch.ir.traced_circuit import Job, TracedCircuit

#: A copy takes whole tiles, so calls with fewer rows are quicker with weights in each row.
_FEWEST_ROWS_IN_A_COPY = 6


def run_stacked(
    run: Callable[[Job, Sequence[Tensor]], Tensor],
    job: Job,
    size: int,
    is_stacked: Sequence[bool],
    leaves: Sequence[Tensor],
) -> Tensor:
    """The results of `size` jobs, stacked. The marked leaves are stacks too, and others shared."""
    kinds, shape = job.circuit.leaves, (size, *job.shape)
    per_row = tuple(kind.per_row or stack for kind, stack in zip(kinds, is_stacked, strict=True))
    has_own_weights = any(new != kind.per_row for new, kind in zip(per_row, kinds, strict=True))

    def by_call_and_row(place: int, rows: int) -> Tensor:
        leaf, width = leaves[place], job.copies * kinds[place].size
        given = size if is_stacked[place] else 1, job.rows if kinds[place].per_row else 1
        if given == (size, rows):
            return leaf
        return leaf.reshape(*given, width).expand(size, rows, width)

    if has_own_weights and job.rows >= _FEWEST_ROWS_IN_A_COPY:
        by_copy = [
            by_call_and_row(place, job.rows)
            .reshape(size, job.rows, job.copies * kind.size)
            .transpose(0, 1)
            if kind.per_row
            else by_call_and_row(place, 1)
            for place, kind in enumerate(kinds)
        ]
        by_row = job.rows, size, job.copies * job.circuit.outputs
        results = run(job._replace(copies=size * job.copies, shape=by_row), by_copy)
        return results.transpose(0, 1).reshape(shape)
    circuit = _with_leaves_per_row(job.circuit, per_row) if has_own_weights else job.circuit
    stacks = [by_call_and_row(k, job.rows) if per_row[k] else each for k, each in enumerate(leaves)]
    return run(job._replace(circuit=circuit, rows=size * job.rows, shape=shape), stacks)


@functools.lru_cache(maxsize=128)
def _with_leaves_per_row(circuit: TracedCircuit, per_row: tuple[bool, ...]) -> TracedCircuit:
    sizes = (leaf.size for leaf in circuit.leaves)
    return replace(circuit, leaves=tuple(map(Leaf, per_row, sizes)))
