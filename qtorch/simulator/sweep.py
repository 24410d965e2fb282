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
from qtorch.simulator.phases import PhaseMap, StageDiagonals, diagonals
from qtorch.simulator.plan import Plan
from qtorch.simulator.walsh import Walsh, Workspace, transform

#: Past this, the backward pass undoes stages rather than keep their states. Memory then does not
#: grow with depth, and undoing a stage is quicker than fetching fresh pages for it.
MAX_KEPT_BYTES = 30 * 2**20
#: A CPU then sweeps rows in batches of about this many amplitudes, so that memory is reused.
BATCH_AMPLITUDES = 2**18
#: Each batch repeats the first block and the diagonals, so wide circuits take more rows than that.
MIN_BATCH_ROWS = 32
MAX_BATCH_AMPLITUDES = 2**24

BLOCK, ENCODING = 0, 1


class Sweep(NamedTuple):
    """A plan as tensors. Each segment is a kind of stage, its first stage, and how many follow."""

    walsh: Walsh
    maps: tuple[PhaseMap, PhaseMap]
    segments: tuple[tuple[int, int, int], ...]
    states: int
    conjugate_twice: Tensor

    @classmethod
    def of(cls, plan: Plan, dtype: torch.dtype, device: torch.device) -> "Sweep":
        """The sweep for weights of this dtype."""
        length = plan.block_stages
        segments = [(BLOCK, 0, length)]
        for index in range(plan.encodings.count):
            segments += [(ENCODING, index, 1), (BLOCK, (index + 1) * length, length)]
        return cls(
            Walsh.on(plan.num_wires, dtype, device),
            (
                PhaseMap.of(plan.blocks, plan.num_wires, dtype, device),
                PhaseMap.of(plan.encodings, plan.num_wires, dtype, device),
            ),
            tuple(segments),
            2**plan.num_wires,
            torch.tensor([2, -2], dtype=dtype, device=device),
        )


def sweep_outputs(sweep: Sweep, signs: Tensor | None, inputs: Tensor, weights: Tensor) -> Tensor:
    """`signs @ probabilities`, or the probabilities: `(outputs or states, copies, rows)`.

    Inputs are `(inputs, copies, rows)` and weights `(copies, weights)`.
    """
    weights = weights.t().unsqueeze(2)
    if is_transformed() or not inputs.numel():
        return _traced(sweep, signs, weights, inputs)
    _, copies, rows = inputs.shape
    per_row = copies * sweep.states
    stages = sum(count for _, _, count in sweep.segments[1:])
    kept_bytes = (stages + 3) * rows * per_row * 2 * weights.element_size()
    keep = kept_bytes <= MAX_KEPT_BYTES and (is_traced(weights) or is_traced(inputs))
    run = partial(apply_differentiated, partial(_swept, sweep, signs, keep), weights)
    batch = MAX_BATCH_AMPLITUDES // per_row
    if inputs.is_cpu:
        batch = min(batch, max(BATCH_AMPLITUDES // per_row, MIN_BATCH_ROWS))
    if keep or rows <= batch:
        return run(inputs)
    return torch.cat([run(part) for part in inputs.tensor_split(-(-rows // max(batch, 1)), 2)], 2)


def _traced(sweep: Sweep, signs: Tensor | None, weights: Tensor, inputs: Tensor) -> Tensor:
    """The sweep in operations that autograd and compilers can trace."""
    built = [diagonals(sweep.maps[BLOCK], weights), diagonals(sweep.maps[ENCODING], inputs)]
    state = built[BLOCK][0] * sweep.states**-0.5
    for kind, stage in _steps(sweep.segments)[1:]:
        state = transform(sweep.walsh, state) if kind == BLOCK else state
        state = state * built[kind][stage]
    return _measured(state, signs)


def _swept(
    sweep: Sweep, signs: Tensor | None, keep: bool, weights: Tensor, inputs: Tensor
) -> tuple[Tensor, JointPullback]:
    def pullback(grad: Tensor, needed: Sequence[bool]) -> list[Tensor | None]:
        weighted = (grad.unsqueeze(3) * sweep.conjugate_twice).reshape(len(grad), -1)
        if signs is not None:
            weighted = torch.mm(signs.t(), weighted)
        parts = torch.view_as_real(each_row.state)
        adjoint = torch.view_as_complex(weighted.view(parts.shape).mul_(parts))
        adjoint = each_row.backward(adjoint, needed)
        if needed[BLOCK]:
            shared.backward(adjoint.sum(2, keepdim=True), needed)
        return [kind.gradient() for kind in built]

    if is_traced(weights) or is_traced(inputs):
        return _traced(sweep, signs, weights, inputs), pullback
    built = [
        StageDiagonals(of, values, sweep.states)
        for of, values in zip(sweep.maps, (weights, inputs), strict=True)
    ]
    # What precedes the first encoding is the same for all rows, and starts from H|0...0>.
    shared = _Run(sweep.walsh, built, sweep.segments[:1], sweep.states**-0.5, keep)
    each_row = _Run(sweep.walsh, built, sweep.segments[1:], shared.state, keep)
    return _measured(each_row.state, signs), pullback


class _Run:
    """Some segments applied to `start`. The first stage has no Hadamard transform before it."""

    def __init__(
        self,
        walsh: Walsh,
        built: Sequence[StageDiagonals],
        segments: Sequence[tuple[int, int, int]],
        start: Tensor | float,
        keep: bool,
    ) -> None:
        self.walsh, self.built, self.segments = walsh, built, segments
        self.steps = (kind, stage), *later = _steps(segments)
        first = built[kind][stage]
        slots = len(self.steps) + 3 if keep else 3
        space = Workspace(walsh, first.new_empty(slots, *first.shape))
        states, now = space.states, 0
        torch.mul(first, start, out=states[0])
        for kind, stage in later:
            source, now = now, (now + 1) % slots
            if kind == BLOCK:
                space.transform(source, now, (now + 1) % slots)
                source = now
            torch.mul(states[source], built[kind][stage], out=states[now])
        self.kept = space if keep else None
        self.state = states[now] if keep else states[now].clone()

    def backward(self, adjoint: Tensor, needed: Sequence[bool]) -> Tensor:
        """From μ at the end to μ at the start, adding each stage's gradient on the way."""
        if self.kept is None:
            return self._undo(adjoint, needed)
        space, end = self.kept, len(self.steps)
        states, (now, following, spare) = space.states, range(end, end + 3)
        for index, (kind, stage) in reversed(list(enumerate(self.steps))):
            states[index].mul_(adjoint)
            adjoint = torch.mul(adjoint, self.built[kind][stage], out=states[now])
            if index and kind == BLOCK:
                space.transform(now, following, spare)
                now, following, adjoint = following, now, states[following]
        for kind, first, count in reversed(self.segments):
            end -= count
            if needed[kind]:
                self.built[kind].add_gradient(first, space.buffer[end : end + count])
        return adjoint

    def _undo(self, adjoint: Tensor, needed: Sequence[bool]) -> Tensor:
        space = Workspace(self.walsh, adjoint.new_empty(4, *adjoint.shape))
        states, (psi, mu, free, spare) = space.states, range(4)
        states[psi].copy_(self.state)
        states[mu].copy_(adjoint)
        for index, (kind, stage) in reversed(list(enumerate(self.steps))):
            diagonal = self.built[kind][stage]
            if needed[kind]:
                product = torch.mul(states[mu], states[psi], out=states[free])
                self.built[kind].add_gradient(stage, product[None])
            states[mu].mul_(diagonal)
            if index:
                states[psi].mul_(diagonal.conj())
            if index and kind == BLOCK:
                space.transform(mu, free, spare)
                space.transform(psi, mu, spare)
                psi, mu, free = mu, free, psi
        return states[mu]


def _steps(segments: Sequence[tuple[int, int, int]]) -> list[tuple[int, int]]:
    return [(kind, first + k) for kind, first, count in segments for k in range(count)]


def _measured(state: Tensor, signs: Tensor | None) -> Tensor:
    parts = torch.view_as_real(state)
    squares = parts * parts
    if signs is not None:
        squares = torch.mm(signs, squares.flatten(1)).view(signs.shape[0], *parts.shape[1:])
    return torch.add(*squares.unbind(3))
