"""Exact derivatives of a state from shifted angles, all in one call of the engine."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.ir.node_values import NodeValues
from qtorch.ir.passes import parameters, parameters_reading, with_shifts
from qtorch.ir.traced_circuit import Job, TracedCircuit
from qtorch.maths.constants import constant
from qtorch.simulator.engine import Simulation


class Tangents(NamedTuple):
    """States and their derivatives in the parameters that need a gradient.

    Attributes:
        state: `(rows, 2^n)`.
        slopes: `(rows, parameters, 2^n)`.
        values: `(rows, parameters)`, which autograd can follow back to the leaves.
    """

    state: Tensor
    slopes: Tensor
    values: Tensor


def state_tangents(circuit: TracedCircuit, leaves: Sequence[Tensor]) -> Tangents:
    """For a circuit that gives its state, and leaves of which the first is `(rows, features)`."""
    rule = _rule(circuit, tuple(k for k, leaf in enumerate(leaves) if leaf.requires_grad))
    rows, copies, inputs = len(leaves[0]), len(rule.shifted) + 1, leaves[0]
    shifts, places, factors, unshifted = _tables(rule, inputs.dtype, inputs.device)
    repeated = [
        leaf.detach().reshape(rows if per_row else 1, 1, size).expand(-1, copies, -1)
        for leaf, (per_row, size) in zip(leaves, circuit.leaves, strict=True)
    ]
    shape = (rows, copies, circuit.outputs)
    states = Simulation(Job(rule.circuit, rows, copies, shape, inputs.dtype))([*repeated, shifts])
    state = states[:, :1]
    slopes = (state * unshifted).index_add_(1, places, states[:, 1:] * factors)
    return Tangents(_complex(state[:, 0]), _complex(slopes), rule.values.in_order(leaves, rows))


class _ShiftRule:
    """The shifted copies of a circuit that give its state's derivatives.

    With ψ(s) for the state after a shift by s, the derivative in a parameter is:

    - ψ(π) / 2 for a rotation, as ψ is a cos(θ/2) + b sin(θ/2);
    - (ψ(π) - ψ(-π)) / 4 for one with controls, where ψ has a constant part too;
    - ψ(1) - ψ(0) for an amplitude, in which ψ is linear.
    """

    def __init__(self, circuit: TracedCircuit, trainable_leaves: Sequence[int]) -> None:
        chosen, nodes = parameters_reading(circuit, trainable_leaves), parameters(circuit)
        self.circuit = with_shifts(circuit, chosen, per_row=False)
        self.values = NodeValues(circuit, [nodes[parameter] for parameter in chosen])
        #: For each parameter, the factor of the state without a shift.
        self.unshifted = [-1.0 if parameter >= len(circuit.gates) else 0.0 for parameter in chosen]
        #: For each further copy of the circuit: which of the parameters, its shift, and the factor.
        self.shifted: list[tuple[int, float, float]] = []
        for place, parameter in enumerate(chosen):
            if parameter >= len(circuit.gates):
                self.shifted.append((place, 1.0, 1.0))
            elif len(circuit.gates[parameter].wires) > 1:
                self.shifted += [(place, math.pi, 0.25), (place, -math.pi, -0.25)]
            else:
                self.shifted.append((place, math.pi, 0.5))


_rule = functools.lru_cache(maxsize=32)(_ShiftRule)


@constant
def _tables(rule: _ShiftRule, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
    terms = torch.tensor(rule.shifted, dtype=torch.float64, device=device).reshape(-1, 3)
    places, shifts = terms[:, 0].long(), terms.new_zeros(len(terms) + 1, len(rule.unshifted))
    shifts[1:].scatter_(1, places[:, None], terms[:, 1:2])
    unshifted = torch.tensor(rule.unshifted, dtype=dtype, device=device)
    return shifts, places, terms[:, 2:].to(dtype), unshifted[:, None]


def _complex(parts: Tensor) -> Tensor:
    return torch.view_as_complex(parts.unflatten(-1, (parts.shape[-1] // 2, 2)))
