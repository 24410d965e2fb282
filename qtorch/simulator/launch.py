"""Calling a circuit's kernel on tensors, on as many threads as are worthwhile."""

import functools
import math
import operator
from array import array
from collections.abc import Callable, Sequence
from itertools import compress, pairwise, product
from typing import cast

import torch
from torch import Tensor

from qtorch.simulator import limits
from qtorch.simulator.autograd import Kernel, TensorType
from qtorch.simulator.density import density_bytecode
from qtorch.simulator.density.density_sweep import density_sweep
from qtorch.simulator.executor import Plan, PlanRun, precise_enough
from qtorch.simulator.higher_derivatives import directional_derivative
from qtorch.simulator.simd.bytecode import OUT_OF_MEMORY, Bytecode
from qtorch.simulator.simd.jit import compiled
from qtorch.simulator.simd.lanes import LANES
from qtorch.simulator.statevector import state_bytecode
from qtorch.simulator.statevector.derivative_plan import derivative_plan
from qtorch.simulator.statevector.state_plan import StatePlan
from qtorch.simulator.statevector.state_sweep import state_sweep
from qtorch.simulator.torch_executor import in_torch
from qtorch.threads import on_threads

#: Final states up to this size are kept for the backward pass, which otherwise recomputes them.
MAX_KEPT_BYTES = 2**26
#: Work is counted in pairs of amplitudes. Below this much, recomputing is cheaper than keeping.
LEAST_KEPT_WORK = 2**11
#: The least work for which another thread is worth starting.
WORK_PER_THREAD = 2**18
#: The most work of a thread before it returns to Python, which only then notices Ctrl-C.
WORK_PER_CALL = 2**24
#: The work of a backward pass, in forward passes.
BACKWARD_COST = 3
#: At worst, each step in float32 adds 3e-8 to the error of a result.
_MAX_FLOAT32_STEPS = 128


def state_dtype(run: PlanRun) -> torch.dtype:
    """The precision in which a kernel holds a run's states."""
    return run.state_dtype or precise_enough(run.plan, run.dtype, _MAX_FLOAT32_STEPS)


@functools.lru_cache(maxsize=128)
def tile_bytecode(plan: Plan, itemsize: int) -> Bytecode:
    """A plan for the kernel whose lanes are rows."""
    if isinstance(plan, StatePlan):
        return state_bytecode.assemble(plan, itemsize)
    return density_bytecode.assemble(plan, itemsize)


class PlanKernel(Kernel):
    """A plan's bytecode, with all that depends only on the leaves' types computed in advance.

    Args:
        sweep: The function that interprets the bytecode, with the arguments of `state_sweep`.
        run: The plan and its sizes.
        leaves: The type of each leaf.
        reference: The same function in plain torch.
    """

    takes_expanded_gradient = True
    #: A job is this many rows of one copy of the circuit.
    rows_per_job = LANES

    def __init__(
        self,
        sweep: Callable[..., int],
        run: PlanRun,
        leaves: Sequence[TensorType],
        reference: Callable[..., Tensor],
    ) -> None:
        plan, rows, copies, shape, self._result_dtype, _ = run
        dtype = state_dtype(run)
        self._converts = dtype != run.dtype
        self._plan_run, self._leaves, self._reference = run, leaves, reference
        self._code, self._sweep = self._bytecode(dtype.itemsize), compiled(sweep, dtype)
        self._result = torch.empty((), dtype=dtype, device="cpu").expand(shape)
        self._jobs = math.ceil(rows / self.rows_per_job) * copies
        self._work, states = self._jobs * self._code.work, self._jobs * self._code.state_size
        is_kept = self._work >= LEAST_KEPT_WORK and states * dtype.itemsize <= MAX_KEPT_BYTES
        self._kept = states if is_kept else 0
        self._shared = [place for place, leaf in enumerate(plan.table.leaves) if not leaf.per_row]
        self._expected = sum(1 << bit for bit, each in enumerate(plan.assumptions) if each.answer)
        self._sizes = [rows, copies, len(leaves)]
        # The kernel reads by address, so a wrong size would be a wrong result, or a crash.
        assert math.prod(shape) == rows * copies * plan.columns
        for (per_row, size), (given, leaf_dtype, *_) in zip(plan.table.leaves, leaves, strict=True):
            wanted = [rows, copies, size] if per_row else [copies, size]
            if given.numel() != math.prod(wanted) or leaf_dtype not in (
                torch.float32,
                torch.float64,
            ):
                raise ValueError(
                    f"The circuit takes {wanted} floats, but got {leaf_dtype} {[*given]}."
                )
            row_stride = copies * size if per_row else 0
            is_double = 1 if leaf_dtype == torch.float64 else 0
            self._sizes += (is_double, row_stride, size)

    def _bytecode(self, itemsize: int) -> Bytecode:
        return tile_bytecode(self._plan_run.plan, itemsize)

    def _new_states(self, result: Tensor) -> Tensor:
        return result.new_empty(self._kept)

    def reference(self, *tensors: Tensor) -> Tensor:
        return self._reference(*tensors)

    def forward(self, tensors: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        # `empty_like` is the quickest way to a new tensor, and ignores the default device.
        result = torch.empty_like(self._result, memory_format=torch.contiguous_format)
        outputs = (result, self._new_states(result)) if keep and self._kept else (result,)
        kept = outputs[1].data_ptr() if len(outputs) > 1 else 0
        table = [result.data_ptr(), 1, kept, *self._sizes, *map(Tensor.data_ptr, tensors)]
        if self._work < 2 * WORK_PER_THREAD:
            answers = self._run(table, False, 0, self._jobs)
        else:
            answers = self._on_threads([table] * self._threads(1), False)
        if answers != self._expected and self._jobs:
            wrong = answers ^ self._expected
            assumptions = self._plan_run.plan.assumptions
            raise next(each for bit, each in enumerate(assumptions) if wrong >> bit & 1).error()
        return (result.to(self._result_dtype), *outputs[1:]) if self._converts else outputs

    def backward(
        self, grad: Tensor, needed: Sequence[bool], saved: Sequence[Tensor]
    ) -> list[Tensor | None]:
        leaves = saved[: len(needed)]
        if self._converts:
            grad = grad.to(self._result.dtype)
        grads = [torch.zeros_like(leaves[k]) if need else None for k, need in enumerate(needed)]
        kept = saved[-1].data_ptr() if len(saved) > len(leaves) else 0
        grad_stride = 1 if grad.is_contiguous() else 0  # Otherwise `grad` is one number, expanded.
        table = [grad.data_ptr(), grad_stride, kept, *self._sizes]
        table += map(Tensor.data_ptr, leaves)
        if BACKWARD_COST * self._work < 2 * WORK_PER_THREAD:
            self._run(table + _addresses(grads), True, 0, self._jobs)
            return grads
        # Each thread has a gradient of its own for a shared leaf. They are added in a fixed order.
        others = [list(grads) for _ in range(1, self._threads(BACKWARD_COST))]
        for thread_grads, place in product(others, self._shared):
            thread_grads[place] = torch.zeros_like(leaves[place]) if needed[place] else None
        self._on_threads(
            [table + _addresses(thread_grads) for thread_grads in (grads, *others)], True
        )
        for thread_grads, place in product(others, self._shared):
            if (whole := grads[place]) is not None and (part := thread_grads[place]) is not None:
                whole += part
        return grads

    def _threads(self, cost: int) -> int:
        affordable = max(1, limits.MAX_STATE_BYTES // self._code.scratch)
        worthwhile = cost * self._work // WORK_PER_THREAD
        return min(worthwhile, torch.get_num_threads(), self._jobs, affordable)

    def _on_threads(self, tables: Sequence[list[int]], backwards: bool) -> int:
        """Run one thread for each table. Sizes alone fix the split, so results are repeatable."""
        threads, cost = len(tables), BACKWARD_COST if backwards else 1
        jobs_per_call = max(1, WORK_PER_CALL // (cost * self._code.work))
        calls = threads * math.ceil(self._jobs / (threads * jobs_per_call))
        spans = pairwise(self._jobs * call // calls for call in range(calls + 1))
        answers = 0
        for _ in range(calls // threads):
            jobs = [functools.partial(self._run, each, backwards, *next(spans)) for each in tables]
            answers = functools.reduce(operator.or_, on_threads(jobs), answers)
        return answers

    def _run(self, table: list[int], backwards: bool, first_job: int, end: int) -> int:
        if first_job == end:
            return 0
        call = array("q", table)
        address = call.buffer_info()[0]
        answers: int = self._sweep(0.0, self._code.address, address, backwards, first_job, end)
        if answers == OUT_OF_MEMORY:
            raise MemoryError(f"The circuit's states need {self._code.scratch:,} bytes a thread.")
        return answers


class DensityKernel(PlanKernel):
    """A density plan on its kernel."""

    def __init__(self, run: PlanRun, leaves: Sequence[TensorType]) -> None:
        super().__init__(density_sweep, run, leaves, functools.partial(in_torch, run))


class StateKernel(PlanKernel):
    """A state plan on its kernel, which also runs the plan's derivatives of any order."""

    has_derivatives = True

    def __init__(
        self,
        run: PlanRun,
        leaves: Sequence[TensorType],
        reference: Callable[..., Tensor] | None = None,
        sweep: Callable[..., int] = state_sweep,
    ) -> None:
        super().__init__(sweep, run, leaves, reference or functools.partial(in_torch, run))
        self._derivatives: dict[tuple[bool, ...], StateKernel] = {}

    def derivative(self, along: tuple[bool, ...], saved: Sequence[Tensor]) -> Kernel:
        if along not in self._derivatives:
            run = self._plan_run
            plan = derivative_plan(cast(StatePlan, run.plan), along)
            subject = f"A higher derivative of a circuit of {plan.num_wires - plan.order} qubits"
            # A tile takes the memory of all its lanes, however few rows there are.
            limits.check_memory(subject, 1, tile_bytecode(plan, self._result.itemsize).scratch)
            self._derivatives[along] = StateKernel(
                run._replace(plan=plan, state_dtype=self._result.dtype),
                [*self._leaves, *compress(self._leaves, along)],
                functools.partial(directional_derivative, self._reference, along),
            )
        return self._derivatives[along]


def _addresses(grads: Sequence[Tensor | None]) -> list[int]:
    return [0 if grad is None else grad.data_ptr() for grad in grads]
