"""The executor in plain torch, which is also the reference implementation of the kernels.

This executor serves large work on accelerators, forward mode, nested transforms and export.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from qtorch.maths.constants import constant
from qtorch.maths.precision import exact_products_dtype
from qtorch.simulator import limits
from qtorch.simulator.autograd import TensorType
from qtorch.simulator.density.density_reference import DensityTables, density_tables
from qtorch.simulator.executor import Plan, PlanRun, precise_enough
from qtorch.simulator.statevector.state_plan import StatePlan
from qtorch.simulator.statevector.state_reference import StateTables, state_tables

Tables: TypeAlias = StateTables | DensityTables

#: At worst, each step in float32 adds 8e-8 to the error of a result.
_MAX_FLOAT32_STEPS = 48
#: About what the tables of indices and the intermediate states of one row take.
_BYTES_PER_AMPLITUDE = 256


class TorchExecutor:
    """Runs a plan as ordinary torch operations. See `Executor`."""

    def accepts(self, plan: Plan, leaves: Sequence[Tensor]) -> bool:
        return True

    def prepare(self, run: PlanRun, leaves: Sequence[TensorType]) -> Callable[..., Tensor]:
        if isinstance(run.plan, StatePlan):
            qubits = run.plan.num_wires
            size = 2 * run.dtype.itemsize * run.copies << qubits
            limits.check_memory(f"A circuit of {qubits} qubits", run.rows, size)
        return partial(in_torch, run)


def in_torch(run: PlanRun, *leaves: Tensor) -> Tensor:
    """The results of a run, differentiable to any order."""
    tables = tables_of(run.plan, run.dtype, run.state_dtype, leaves[0].device)
    values = tables.results(leaves, run.rows, run.copies)
    return values.to(run.dtype).reshape(run.shape).contiguous()


def tables_of(
    plan: Plan, dtype: torch.dtype, state_dtype: torch.dtype | None, device: torch.device
) -> Tables:
    """A plan's index tables and matrices on a device, for the dtypes of a `PlanRun`."""
    dtype = state_dtype or precise_enough(plan, dtype, _MAX_FLOAT32_STEPS)
    if isinstance(plan, StatePlan):  # Only a state vector is multiplied by dense matrices.
        dtype = exact_products_dtype(dtype, device)
        subject = f"Outside the CPU's kernels, a circuit of {plan.num_wires} qubits"
        limits.check_memory(subject, 1, _BYTES_PER_AMPLITUDE << plan.num_wires)
    return _cached_tables(plan, dtype, device)


@constant
def _cached_tables(plan: Plan, dtype: torch.dtype, device: torch.device) -> Tables:
    if isinstance(plan, StatePlan):
        return state_tables(plan, dtype, device)
    return density_tables(plan, dtype, device)
