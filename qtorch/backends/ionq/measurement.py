"""Measured values as a node of torch's autograd graph."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from qtorch.backends.ionq.cost import Cost
from qtorch.backends.ionq.gradients import Differences, ParameterShift, Spsa
from qtorch.backends.ionq.packing import Batch, Packing

if TYPE_CHECKING:
    from qtorch.backends.ionq.planned import PlannedBackend

# Autograd nodes whose gradient circuits have not run, in the order of their forward passes.
_waiting: WeakValueDictionary[int, Any] = WeakValueDictionary()
_tickets = count()


@dataclass
class Measurement:
    """A circuit to be measured at some points, and perhaps differentiated there later.

    Attributes:
        backend: Where it runs.
        packing: Its layout.
        points: Rows, or nodes, times copies.
        moved: The slots whose angles need a measured derivative.
        gradient: The backend's method at the time of the forward pass.
    """

    backend: PlannedBackend
    packing: Packing
    points: int
    moved: np.ndarray
    gradient: str
    _angles: np.ndarray = field(init=False)
    #: `(points, moved, outputs)`, once the gradient circuits have run.
    jacobian: np.ndarray = field(init=False)

    @property
    def forward_cost(self) -> Cost:
        """The bill for the values."""
        return self.packing.cost(self.points)

    @property
    def backward_cost(self) -> Cost:
        """The bill for the gradient."""
        if self.gradient == "spsa" and len(self.moved):
            return self.packing.cost(Spsa.size(self.points))
        return self.packing.cost(ParameterShift.size(self.points, len(self.moved)))

    def __call__(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Measure now, as `Backend.run` does. Gradient circuits wait for a backward pass."""
        self._angles = self.packing.circuit.angles(inputs, weights)
        with self.backend.call():
            (values,) = self.backend.measure(
                [Batch(self.packing, self.points, self._angles.__getitem__)]
            )
        measured = torch.from_numpy(values).unflatten(0, inputs.shape[:2]).to(inputs)
        return _Measured.apply(inputs, weights, measured, self)

    def differences(self) -> Differences:
        """The gradient circuits."""
        if self.gradient == "spsa":
            return Spsa(self.packing, self._angles, self.moved, self.backend.spsa_history)
        return ParameterShift(self.packing, self._angles, self.moved)


class _Measured(torch.autograd.Function):
    """Attaches values that have been measured to the inputs and weights that they belong to."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weights: Tensor, values: Tensor, measurement: Measurement
    ) -> Tensor:
        ctx.measurement, ctx.ticket = measurement, next(_tickets)
        # Only their place in the graph is needed, so they may be changed in place meanwhile.
        ctx.arguments = inputs, weights
        if len(measurement.moved):
            _waiting[ctx.ticket] = ctx
        return values.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        measurement: Measurement = ctx.measurement
        if ctx.ticket in _waiting:
            _measure_gradients()
        circuit, moved = measurement.packing.circuit, measurement.moved

        def like(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(cotangent)

        if len(moved):
            jacobian = like(measurement.jacobian).unflatten(0, cotangent.shape[:2])
        else:
            jacobian = cotangent.new_zeros(*cotangent.shape[:2], 0, cotangent.shape[2])
        jacobian = _FirstOrderOnly.apply(jacobian, *ctx.arguments)
        by_slot = (jacobian * cotangent.unsqueeze(2)).sum(-1)
        by_input = by_slot @ like(circuit.input_map[moved]) if ctx.needs_input_grad[0] else None
        by_weight = by_slot.sum(0) @ like(circuit.weight_map[moved])
        return by_input, by_weight if ctx.needs_input_grad[1] else None, None, None


class _FirstOrderOnly(torch.autograd.Function):
    """Marks a measured Jacobian, which autograd would otherwise take for a constant."""

    @staticmethod
    def forward(ctx: Any, jacobian: Tensor, inputs: Tensor, weights: Tensor) -> Tensor:
        return jacobian.view_as(jacobian)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> NoReturn:
        raise RuntimeError(
            "A second derivative was asked of measured circuits, but parameter shift and SPSA "
            "give first derivatives only. Use gradient='simulated', or the default simulator."
        )


def _measure_gradients() -> None:
    """Run the gradient circuits of every layer that this backward pass will reach.

    They depend on no cotangent, so all layers share one check of the budget and one wait in the
    queue, and a pass that cannot be afforded creates nothing.
    """
    reached = defaultdict(list)
    for node in list(_waiting.values()):
        # What torch's own register_multi_grad_hook asks the engine.
        if torch._C._will_engine_execute_node(node):  # type: ignore[attr-defined]
            reached[node.measurement.backend].append(node)
    for backend, nodes in reached.items():
        backend.check_budget(sum((node.measurement.backward_cost for node in nodes), Cost()))
    for backend, nodes in reached.items():
        plans = [node.measurement.differences() for node in nodes]
        with backend.call():
            results = backend.measure([plan.batch for plan in plans])
        for node, plan, values in zip(nodes, plans, results, strict=True):
            node.measurement.jacobian = plan.jacobian(values)
            del _waiting[node.ticket]
