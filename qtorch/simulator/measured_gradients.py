"""Gradients from shifted circuits, each with fresh shots, as a device would measure them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from qtorch._torch import direct_apply, is_batched_gradient, is_transformed
from qtorch.ir import shift_rules
from qtorch.ir.node_values import NodeValues
from qtorch.ir.passes import (
    connected_gates,
    parameter_kinds,
    parameters,
    parameters_reading,
    trains_noise,
    with_detached_parameters,
    with_shifts,
)
from qtorch.ir.traced_circuit import Job, TracedCircuit
from qtorch.maths.constants import constant
from qtorch.simulator.higher_derivatives import gradients_through, wanted_gradients
from qtorch.simulator.readouts import outputs_from_columns
from qtorch.simulator.shots import ShotNoise
from qtorch.simulator.stacked_jobs import run_stacked

#: Simulates a job with these shots, on its leaves.
Simulate: TypeAlias = Callable[[Job, ShotNoise, Sequence[Tensor]], Tensor]
#: From the shifts of some pairs of circuits to what they change in the loss.
Differences: TypeAlias = Callable[[Tensor], Tensor]
#: `(rows, copies, terms)` that were measured, and each term's column and factor in the derivatives.
Terms: TypeAlias = tuple[Tensor, Tensor, Tensor]

#: Shifted circuits run in batches whose leaves and outcomes have about this many numbers.
_NUMBERS_AT_ONCE = 2**22
_ADVICE = "Use the backend Simulator(shots, gradient='simulated')."
_NOT_TRANSFORMED = (
    "With shots, gradients are measured. That works in torch.autograd to any order, and under vmap "
    "with one of torch.func's grad, vjp and jacrev, but not in forward mode, in nested transforms "
    f"or with vectorize=True. {_ADVICE}"
)


def with_measured_gradients(
    simulate: Simulate, job: Job, shots: ShotNoise, leaves: Sequence[Tensor]
) -> Tensor:
    """A job's results, as a node whose backward pass measures shifted circuits."""
    if is_transformed():
        raise RuntimeError(_NOT_TRANSFORMED)
    circuit = _for_columns(job.circuit)
    by_column = job._replace(circuit=circuit, shape=(job.rows, job.copies, circuit.outputs))
    # Noise has no setting to shift, so the gradient in a trained strength is the exact one.
    noise_only = _with_only_noise_trained(circuit, tuple(each.requires_grad for each in leaves))
    with torch.set_grad_enabled(noise_only is not None):
        unshifted = by_column._replace(circuit=noise_only or circuit)
        values = simulate(unshifted, replace(shots, gradient="simulated"), leaves)
    # Copies, since the caller may change its tensors before the backward pass.
    copies = [each.clone() for each in leaves]
    columns = _apply((simulate, by_column, shots), values, *copies)
    return outputs_from_columns(job.circuit, columns).reshape(job.shape)


@functools.lru_cache(maxsize=128)
def _for_columns(circuit: TracedCircuit) -> TracedCircuit:
    """The circuit whose outputs are its columns, since a shift rule does not hold for a variance.

    As in PennyLane, every gate that is connected to a measured wire is shifted.
    """
    return replace(connected_gates(circuit), outputs=circuit.columns, variances=())


@functools.lru_cache(maxsize=128)
def _with_only_noise_trained(
    circuit: TracedCircuit, is_trained: tuple[bool, ...]
) -> TracedCircuit | None:
    trained = [leaf for leaf, flag in enumerate(is_trained) if flag]
    return with_detached_parameters(circuit) if trains_noise(circuit, trained) else None


class _Measured(torch.autograd.Function):
    """Attaches measured columns to the leaves. Its backward pass is itself differentiable."""

    @staticmethod
    def forward(
        ctx: Any, task: tuple[Simulate, Job, ShotNoise], values: Tensor, *leaves: Tensor
    ) -> Tensor:
        ctx.task = task
        ctx.save_for_backward(*leaves)
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (simulate, job, shots), leaves = ctx.task, ctx.saved_tensors
        if is_batched_gradient(grad) or is_transformed():
            raise RuntimeError(_NOT_TRANSFORMED)
        if torch.is_grad_enabled() and ctx.needs_input_grad[1]:
            raise RuntimeError(
                f"Second derivatives cannot be measured while noise is being trained. {_ADVICE}"
            )
        _, *wanted = wanted_gradients(ctx, 1 + len(leaves), inputs=0)
        shifted = _shifted(job.circuit, tuple(wanted), shots.gradient == "spsa")
        found: Sequence[Tensor | None] = [None] * len(leaves)
        if shifted.kinds and job.rows:
            with torch.autocast(grad.device.type, enabled=False):
                found = shifted.gradients(simulate, job, shots.in_gradient(), leaves, grad)
        with_zeros = [
            torch.zeros_like(leaf) if is_wanted and each is None else each
            for leaf, is_wanted, each in zip(leaves, wanted, found, strict=True)
        ]
        return None, grad, *with_zeros


_apply = direct_apply(_Measured)


class _ShiftedCircuit:
    """A circuit with one more leaf, of shifts to the parameters that the wanted leaves move."""

    def __init__(self, circuit: TracedCircuit, wanted: tuple[bool, ...], is_spsa: bool) -> None:
        circuit = replace(circuit, assumptions=())  # The forward pass has checked them.
        chosen = parameters_reading(circuit, [leaf for leaf, flag in enumerate(wanted) if flag])
        nodes, kinds = parameters(circuit), parameter_kinds(circuit)
        self.kinds = [kinds[place] for place in chosen]
        self._wanted, self._is_spsa = wanted, is_spsa
        # As on a device, each row of SPSA has signs of its own.
        self._circuit = with_shifts(circuit, chosen, per_row=is_spsa)
        moved = [nodes[place] for place in chosen]
        self._values = NodeValues(circuit, moved)
        columns = {node: k for k, node in enumerate(self._values.with_rows + self._values.shared)}
        #: For each shifted parameter, which of those values it is. Gates may share one.
        self.columns = [columns[node] for node in moved]
        outcomes = sum(2 ** len(basis.wires) for basis in circuit.bases)
        self._numbers_in_a_row = outcomes + sum(leaf.size for leaf in self._circuit.leaves)

    def gradients(
        self, simulate: Simulate, job: Job, shots: ShotNoise, leaves: Sequence[Tensor], grad: Tensor
    ) -> Sequence[Tensor | None]:
        """The wanted leaves' gradients, given that of the `(rows, copies, columns)`."""

        def run(stacked: Job, given: Sequence[Tensor]) -> Tensor:
            return simulate(stacked, shots, given)

        def differences(shifts: Tensor) -> Tensor:
            """`(rows, copies, pairs)`: how the loss changes between minus and plus each shift."""
            both, is_stacked = torch.cat([shifts, -shifts]), [False] * len(leaves) + [True]
            shifted = job._replace(circuit=self._circuit)
            means = run_stacked(run, shifted, len(both), is_stacked, [*leaves, both])
            plus, minus = (means * grad).sum(-1).double().chunk(2)
            return (plus - minus).permute(1, 2, 0)

        method = self._spsa if self._is_spsa else self._parameter_shift
        with_rows, shared = len(self._values.with_rows), len(self._values.shared)
        by_row = grad.new_zeros(job.rows, job.copies, with_rows, dtype=torch.float64)
        by_copy = by_row.new_zeros(job.copies, shared)
        for measured, columns, factors in method(differences, job, shots, grad.device):
            weights = one_hot(columns, with_rows + shared) * factors
            by_row = by_row + measured @ weights[:, :with_rows]
            by_copy = by_copy + measured.sum(0) @ weights[:, with_rows:]
        values = functools.partial(self._node_values, job)
        return gradients_through(values, leaves, self._wanted, (by_row, by_copy))

    def _node_values(self, job: Job, *leaves: Tensor) -> tuple[Tensor, Tensor]:
        by_row, shared = self._values(leaves, job.rows, job.copies)
        # Autograd refuses a part without a gradient, which this is if only the rows are trained.
        return (by_row, shared if shared.requires_grad else shared.detach().requires_grad_())

    def _parameter_shift(
        self, differences: Differences, job: Job, shots: ShotNoise, device: torch.device
    ) -> Iterator[Terms]:
        places, steps, columns, factors = _shift_pairs(self, device)
        at_once = max(1, _NUMBERS_AT_ONCE // (2 * job.rows * job.copies * self._numbers_in_a_row))
        for start in range(0, len(places), at_once):
            part = slice(start, start + at_once)
            shifts = one_hot(places[part], len(self.kinds)) * steps[part]
            measured = differences(shifts[:, None].expand(-1, job.copies, -1))
            yield measured, columns[part], factors[part]

    def _spsa(
        self, differences: Differences, job: Job, shots: ShotNoise, device: torch.device
    ) -> Iterator[Terms]:
        steps, divisor = shift_rules.spsa(self.kinds)
        signs = shots.signs(job.rows, job.copies, len(steps)).to(device)
        measured = differences(signs[None] * torch.from_numpy(steps).to(device))
        columns = torch.tensor(self.columns, device=device)
        yield measured * signs, columns, signs.new_full((1,), 1 / divisor)


_shifted = functools.lru_cache(maxsize=128)(_ShiftedCircuit)


@constant
def _shift_pairs(shifted: _ShiftedCircuit, device: torch.device) -> list[Tensor]:
    """For each pair of circuits: its parameter, its step, that parameter's column, its factor."""
    places, steps, factors = map(torch.from_numpy, shift_rules.parameter_shift(shifted.kinds))
    columns = torch.tensor(shifted.columns)[places]
    return [each.to(device) for each in (places, steps[:, None], columns, factors[:, None])]
