"""State vectors swept through a plan stage by stage, with the adjoint method for gradients.

For a loss L and the state ψ after a stage, let μ be such that dL = Re(μ · dψ). The gradient for
that stage's phases is -Im(μ ψ). Every matrix here is symmetric, so μ travels backwards through
the very operations that took ψ forwards.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.maths.pullback import JointPullback, apply_differentiated, is_traced, is_transformed
from qtorch.simulator.phases import PhaseMap, phases, pull_back_phases
from qtorch.simulator.plan import Plan
from qtorch.simulator.walsh import Walsh, transform

#: Past this, the backward pass undoes stages rather than keep their states, so that memory does
#: not grow with depth.
MAX_KEPT_BYTES = 2**28
#: Rows are swept in batches of at most this many amplitudes.
MAX_BATCH_AMPLITUDES = 2**24
#: More entries than this are built a stage at a time.
MAX_DIAGONAL_ENTRIES = 2**22

BLOCK, ENCODING = 0, 1


class Sweep(NamedTuple):
    """A plan as tensors. A step is a block's stage, after a Hadamard transform, or an encoding."""

    walsh: Walsh
    maps: tuple[PhaseMap, PhaseMap]
    steps: tuple[tuple[int, int], ...]
    start: Tensor

    @classmethod
    def of(cls, plan: Plan, dtype: torch.dtype, device: torch.device) -> "Sweep":
        """The sweep for weights of this dtype."""
        steps = []
        for block in range(plan.num_blocks):
            steps += [(ENCODING, block - 1)] if block else []
            steps += [(BLOCK, block * plan.block_stages + k) for k in range(plan.block_stages)]
        return cls(
            Walsh.on(plan.num_wires, dtype, device),
            (
                PhaseMap.of(plan.blocks, plan.num_wires, dtype, device),
                PhaseMap.of(plan.encodings, plan.num_wires, dtype, device),
            ),
            tuple(steps),
            torch.eye(1, 2**plan.num_wires, dtype=dtype.to_complex(), device=device),
        )


def sweep_probabilities(sweep: Sweep, inputs: Tensor, weights: Tensor) -> Tensor:
    """`(copies, rows, states)` for `(copies, rows, inputs)` and `(copies, weights)`."""
    weights = weights[:, None]
    if is_transformed():
        return _probabilities(sweep, False, weights, inputs)[0]
    copies, rows, _ = inputs.shape
    per_row = copies * sweep.start.shape[1]
    all_states = (rows + 1) * per_row * len(sweep.steps) * sweep.start.element_size()
    keep = all_states <= MAX_KEPT_BYTES and (is_traced(weights) or is_traced(inputs))
    run = partial(apply_differentiated, partial(_probabilities, sweep, keep), weights)
    if rows * per_row <= MAX_BATCH_AMPLITUDES:
        return run(inputs)
    batches = inputs.split(max(1, MAX_BATCH_AMPLITUDES // per_row), 1)
    return torch.cat([run(batch) for batch in batches], 1)


def _probabilities(
    sweep: Sweep, keep: bool, weights: Tensor, inputs: Tensor
) -> tuple[Tensor, JointPullback]:
    diagonals = [
        _Diagonals(of, values, weights.dtype)
        for of, values in zip(sweep.maps, (weights, inputs), strict=True)
    ]
    state, kept = sweep.start, []
    for kind, stage in sweep.steps:
        if kind == BLOCK:
            state = transform(sweep.walsh, state)
        if kind == ENCODING and stage == 0:
            shared = state
        state = state * diagonals[kind].get(stage)
        if keep:
            kept.append(state)
    final = state

    def pullback(grad: Tensor, needed: Sequence[bool]) -> list[Tensor | None]:
        state, adjoint = final, final.conj() * (2 * grad)
        for kind, stage in reversed(sweep.steps):
            diagonal = diagonals[kind].get(stage)
            state = kept.pop() if keep else state
            if needed[kind]:
                diagonals[kind].add_gradient(stage, adjoint * state)
            adjoint = adjoint.mul_(diagonal)
            if kind == BLOCK:
                adjoint = transform(sweep.walsh, adjoint)
            if kind == ENCODING and stage == 0:
                state, adjoint = shared, adjoint.sum(1, keepdim=True)
            elif not keep:
                state = state * diagonal.conj()
                state = transform(sweep.walsh, state) if kind == BLOCK else state
        return [d.gradient() if need else None for d, need in zip(diagonals, needed, strict=True)]

    return torch.addcmul(final.real.square(), final.imag, final.imag), pullback


class _Diagonals:
    """The diagonals of one kind of step: all built at once, or each when it is needed."""

    def __init__(self, of: PhaseMap, values: Tensor, dtype: torch.dtype) -> None:
        self.of, self.values, self.dtype = of, values, dtype
        at_once = is_transformed() or (
            values.shape[:2].numel() * of.stages * of.states <= MAX_DIAGONAL_ENTRIES
        )
        self.built = self._build(None).split(of.states, -1) if at_once else ()
        self.grads: list[Tensor] = []

    def get(self, stage: int) -> Tensor:
        return self.built[stage] if self.built else self._build(stage)

    def add_gradient(self, stage: int, product: Tensor) -> None:
        """Take adjoint times state, for the stages from last to first."""
        if product.shape[1] != self.values.shape[1]:
            product = product.sum(1, keepdim=True)
        if self.built:
            self.grads.append(product)
        else:
            own = pull_back_phases(self.of, self.values, product.imag, stage)
            self.grads = [sum(self.grads, own)]

    def gradient(self) -> Tensor:
        if not self.built:
            return -self.grads[0]
        return -pull_back_phases(self.of, self.values, torch.cat(self.grads[::-1], -1).imag)

    def _build(self, stage: int | None) -> Tensor:
        angles = phases(self.of, self.values, self.dtype, stage)
        return torch.complex(angles.cos(), angles.sin())
