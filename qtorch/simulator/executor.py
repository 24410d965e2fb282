"""What an executor is: one way to run a plan. `engine.EXECUTORS` lists them."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import torch
from torch import Tensor

from qtorch.simulator import limits
from qtorch.simulator.autograd import TensorType
from qtorch.simulator.density.density_plan import DensityPlan
from qtorch.simulator.statevector.state_plan import StatePlan

Plan: TypeAlias = StatePlan | DensityPlan


class PlanRun(NamedTuple):
    """A plan with the sizes of one call. Its `(rows, copies, columns)` results take `shape`.

    Attributes:
        dtype: The precision of the results.
        state_dtype: That of the state, or None to let the executor choose by the plan's depth.
    """

    plan: Plan
    rows: int
    copies: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    state_dtype: torch.dtype | None = None

    def check_size(self) -> None:
        """Refuse a run that is past the simulator's limits."""
        per_number = self.dtype.itemsize * self.copies
        if isinstance(self.plan, DensityPlan):
            limits.check_memory("A noisy circuit", self.rows, per_number * self.plan.columns)
            return
        qubits = self.plan.num_wires
        limits.check_qubits("The circuit", qubits, "Split it into narrower ones.")
        # A kernel holds only a few states at a time, and plain torch checks its own need.
        size = per_number * self.plan.columns
        limits.check_memory(f"A circuit of {qubits} qubits", self.rows, size)


def precise_enough(plan: Plan, dtype: torch.dtype, max_float32_steps: int) -> torch.dtype:
    """The dtype of a state whose results are within a few millionths, and no worse than `dtype`.

    Where a circuit repeats a gate, the rounding errors of its steps add up rather than cancel.
    """
    return dtype if plan.rounding_steps <= max_float32_steps else torch.float64


class Executor(Hashable, Protocol):
    """One way to run plans."""

    def accepts(self, plan: Plan, leaves: Sequence[Tensor]) -> bool:
        """Whether the executor can run this plan on these tensors. Checked on every call."""

    def prepare(self, run: PlanRun, leaves: Sequence[TensorType]) -> Callable[..., Tensor]:
        """A differentiable function of such leaves, which the engine keeps for later calls.

        If one of the plan's assumptions fails, the function raises that assumption's error.
        """
