"""Measured values as a node of torch's autograd graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from qtorch._torch import will_be_reached
from qtorch.billing.account import keeping_results_on_failure
from qtorch.billing.context import current_failure_callbacks
from qtorch.billing.cost import Cost
from qtorch.billing.dry_run import DryRun
from qtorch.checkpointing import drawn_once
from qtorch.hardware.gradient_circuits import Differences, ParameterShift, Settings, Spsa
from qtorch.hardware.packing import Batch, Packing
from qtorch.hardware.program import Program
from qtorch.simulator.higher_derivatives import NotDifferentiable

_FIRST_ORDER = (
    "A second derivative was asked of measured circuits, but parameter shift and SPSA give first "
    "derivatives only. Use gradient='simulated', or the default simulator."
)

# The autograd nodes of all measurements that are still in use, in the order in which they ran.
_nodes: WeakValueDictionary[int, Any] = WeakValueDictionary()
_node_ids = count()


class MeasuringBackend(Protocol):
    """What a measurement needs of its backend. `PlannedBackend` describes the members."""

    gradient: str
    spsa_history: Counter[bytes]

    def check_budget(self, cost: Cost) -> None: ...
    def call(self, cost: Cost | None = None) -> AbstractContextManager[None]: ...
    def measure(self, batches: Sequence[Batch]) -> list[np.ndarray]: ...


def _measure_all(orders: Mapping[MeasuringBackend, Sequence[Batch]]) -> Iterator[list[np.ndarray]]:
    """Each backend's results in turn. All budgets are checked before anything is measured."""
    for backend, batches in orders.items():
        backend.check_budget(sum((batch.cost for batch in batches), Cost()))
    for backend, batches in orders.items():
        with backend.call():
            results = backend.measure(batches)
        yield results


class Measurement:
    """A circuit to be measured at some points in all its bases, and perhaps differentiated later.

    Args:
        backend: Where the circuit runs.
        packing: The circuit's layout on the device.
        points: The number of rows, or of interpolation points, times the number of copies.

    Attributes:
        derivatives: `(points, columns)` for each coordinate whose derivative has been measured.
            These are cached, so that a second backward pass through the same graph is free.
        failure_callbacks: The list for the model call that this measurement is part of.
    """

    def __init__(self, backend: MeasuringBackend, packing: Packing, points: int) -> None:
        self.backend, self.packing, self.points = backend, packing, points
        self.forward_cost = packing.cost(points * packing.circuit.num_bases)
        self.derivatives: dict[int, np.ndarray] = {}
        self._spsa = backend.gradient == "spsa"

    def __call__(self, inputs: Tensor, weights: Tensor, leaves: Sequence[Tensor]) -> Tensor:
        """Measure now, and give `(rows, copies, columns)`. Gradients wait for a backward pass.

        Args:
            inputs: The compiled circuit's inputs, `(rows, copies, inputs)`.
            weights: The compiled circuit's weights, `(copies, weights)`.
            leaves: The trace's leaf tensors, from which the inputs and weights were computed.
        """
        bases = self.packing.circuit.num_bases
        self._coordinates = at = self.packing.circuit.coordinates(inputs, weights)
        settings = Settings(
            self.packing, self.points * bases, lambda n: (at[n // bases], n % bases)
        )
        # Under `torch.utils.checkpoint`, the recomputation reuses the first pass's shots for free.
        [[means]] = drawn_once(
            lambda: list(_measure_all({self.backend: [settings.batch]})), at.tobytes()
        )
        self.failure_callbacks = current_failure_callbacks()
        columns = settings.shares(means).reshape(*inputs.shape[:2], bases, -1).sum(2)
        # Autograd cannot be asked whether it will reach a leaf, so the node is given views.
        views = [leaf.view_as(leaf) for leaf in leaves]
        # Autograd runs a CPU node on the thread that called `backward`. On a GPU's own thread,
        # Ctrl-C could not stop the node from submitting tasks.
        on_cpu = inputs.cpu(), weights.cpu(), torch.from_numpy(columns)
        return _Measured.apply(*on_cpu, self, *views).to(inputs.device)

    def placeholders(
        self, inputs: Tensor, weights: Tensor, leaves: Sequence[Tensor], dry_run: DryRun | None
    ) -> Tensor:
        """Made-up values in place of a measurement, whose price is added to the dry run, if any."""
        circuit = self.packing.circuit
        if not weights.is_meta:  # Refuses diverged weights before an earlier layer is paid for.
            circuit.coordinates(inputs[:0], weights)
        zeros = connected_zeros(inputs, weights, circuit.statistics.columns)
        # Positive and unequal, so that the model may divide by them or by their spread.
        ripple = torch.arange(zeros.numel(), device=zeros.device).sin().view_as(zeros)
        values = zeros + (0.5 + 0.1 * ripple).to(zeros.dtype)
        if dry_run:
            dry_run.forward_costs[self.backend] += self.forward_cost
            dry_run.first_programs.append(partial(self._first_program, inputs[:1], weights))
            if values.grad_fn is not None:
                moved = self.unmeasured([leaf.requires_grad for leaf in leaves])
                dry_run.backward_costs[values.grad_fn] = self.backward_cost(moved)
        return values

    def _first_program(self, inputs: Tensor, weights: Tensor) -> Program:
        """The circuit at its first point and in its first basis, alone on its best placement."""
        alone = replace(self.packing, placements=self.packing.placements[:1])
        at = alone.circuit.coordinates(inputs, weights)
        [task] = Settings(alone, 1, lambda n: (at[n], n)).batch.tasks()
        return task.programs[0]

    def unmeasured(self, wanted: Sequence[bool]) -> np.ndarray:
        """The coordinates whose derivatives the wanted leaves need, and which are not measured."""
        needed = self.packing.circuit.needed_for_gradient[:, list(wanted)].any(1)
        return np.setdiff1d(np.flatnonzero(needed), list(self.derivatives))

    def backward_cost(self, moved: np.ndarray) -> Cost:
        """The bill for the derivatives by these coordinates."""
        method = Spsa if self._spsa else ParameterShift
        cones = self.packing.circuit.light_cones[:, moved]
        return self.packing.cost(method.size(self.points, cones))

    def differences(self, moved: np.ndarray) -> Differences:
        """The circuits that give the derivatives by these coordinates."""
        if self._spsa:
            return Spsa(self.packing, self._coordinates, moved, self.backend.spsa_history)
        return ParameterShift(self.packing, self._coordinates, moved)


def connected_zeros(inputs: Tensor, weights: Tensor, outputs: int) -> Tensor:
    """Zeros in the shape of `Backend.run`'s result, which autograd traces to both arguments."""
    nothing = inputs[:0].sum() + weights[:0].sum()
    return torch.zeros_like(nothing).expand(*inputs.shape[:2], outputs) + nothing


class _Measured(torch.autograd.Function):
    """Attaches values that have been measured to the inputs and weights that they belong to.

    Gradients reach the leaves through those. The leaves are passed only to see which need one.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weights: Tensor,
        values: Tensor,
        measurement: Measurement,
        *leaves: Tensor,
    ) -> Tensor:
        ctx.measurement = measurement
        ctx.save_for_backward(inputs, weights)
        _nodes[next(_node_ids)] = ctx
        return values.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        def like(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(cotangent)

        inputs, weights = ctx.saved_tensors
        if len(_needed(ctx)):
            _measure_derivatives(ctx)
        circuit, derivatives = ctx.measurement.packing.circuit, ctx.measurement.derivatives
        moved = list(derivatives)
        jacobian = like(np.array([*derivatives.values()])).view(len(moved), *cotangent.shape)
        slopes = torch.einsum(
            "mrco,rco->rcm",
            NotDifferentiable.apply(_FIRST_ORDER, jacobian, inputs, weights),
            cotangent,
        )
        by_input = slopes @ like(circuit.input_map[moved])
        by_weight = slopes.sum(0) @ like(circuit.weight_map[moved])
        return by_input, by_weight, *[None] * (len(ctx.needs_input_grad) - 2)


def _measure_derivatives(current: Any) -> None:
    """Run the gradient circuits of every layer that this backward pass will reach.

    These circuits depend on no cotangent, so all layers share one budget check and one wait in the
    queue, and a pass over budget submits nothing. On failure, the forward results are kept for the
    repeat too: fresh shots would change the later layers' inputs, and with them these circuits.
    """
    nodes = [node for node in list(_nodes.values()) if node is current or will_be_reached(node)]
    with keeping_results_on_failure(lambda: [node.measurement.failure_callbacks for node in nodes]):
        jobs = defaultdict(list)
        for node in nodes:
            if len(moved := _needed(node)):
                each = node.measurement
                jobs[each.backend].append((each, moved, each.differences(moved)))
        orders = {
            backend: [plan.settings.batch for *_, plan in own] for backend, own in jobs.items()
        }
        for needed, results in zip(jobs.values(), _measure_all(orders), strict=True):
            for (each, moved, plan), means in zip(needed, results, strict=True):
                slopes = plan.jacobian(means).swapaxes(0, 1)
                each.derivatives.update(zip(moved, slopes, strict=True))


def _needed(node: Any) -> np.ndarray:
    leaves = node.next_functions[3:]
    return node.measurement.unmeasured([will_be_reached(leaf) for leaf, _ in leaves])
