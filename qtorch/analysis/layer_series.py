"""Each kind of layer as a Fourier series: which of its angles read which features, and how fast.

A `TorchLayer` shows that in its trace. A `FourierQNN` states it, as its scales may be parameters
and its ansatz may have no trace.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.fourier_series import Axis, SampleGrid, distinct, integer_axis
from qtorch.analysis.layer_circuit import LayerCircuit
from qtorch.analysis.sizes import MAX_COEFFICIENTS, SMALLER, check_size
from qtorch.backends.simulator import Simulator
from qtorch.circuits.fourier import FourierCircuit
from qtorch.ir.gates import Channel
from qtorch.ir.node_values import NodeValues
from qtorch.ir.operations import ADD, DIV, LEAF, MUL, SUB
from qtorch.ir.passes import light_cone, parameters, parameters_reading, with_shifts
from qtorch.ir.traced_circuit import Job, TracedCircuit
from qtorch.layers.fourier import FourierQNN
from qtorch.maths.encodings import Term, eigenvalues, wavenumbers

_FEWER = "Use fewer features, or encode each less often."
_AMPLITUDES_AT_ONCE = 2**18
#: Rounding leaves coefficients near 1e-16 where the exact ones are 0.
_ZERO = 1e-13


class GroupSeries:
    """One group of a `FourierQNN`, for any weights.

    Attributes:
        circuit: The group's circuit, with the encoding gates' angles as its inputs.
        grid: Where to sample it.
    """

    def __init__(self, layer: FourierQNN, group: int, circuits: int, what: str) -> None:
        own = layer.quantum_circuit
        self.circuit, axes = replace(own, prescaled=True), []
        for feature in range(own.features):
            axis = _feature_axis(own, layer.terms(group * own.features + feature), what)
            slopes = np.zeros((own.features, len(own.terms)))
            slopes[feature] = axis.slopes
            axes.append(axis._replace(slopes=slopes.ravel()))
        self.grid = SampleGrid(axes)
        self.grid.check_size(what, circuits, own.outputs, own.num_wires, SMALLER)

    @torch.no_grad()
    def values(self, weights: Tensor) -> Tensor:
        """`(points, sets, outputs)` for `(sets, weights)` in float64."""
        circuit, simulator = self.circuit, Simulator()
        states = max(1, _AMPLITUDES_AT_ONCE >> circuit.num_wires)
        sets = max(1, states // (min(states, self.grid.size) + circuit.num_weights))

        def run(angles: Tensor) -> Tensor:
            # Filled in place: small results kept between large temporaries would fragment the heap.
            values = weights.new_empty(len(angles), len(weights), circuit.outputs)
            for part, block in zip(weights.split(sets), values.split(sets, 1), strict=True):
                block.copy_(simulator.run(circuit, angles[:, None].expand(-1, len(part), -1), part))
            return values

        return self.grid.sample(run, states)

    def coefficients(self, values: Tensor, frequencies: np.ndarray) -> Tensor:
        """From `(points, *)` to an axis along these frequencies for each feature, and then `*`."""
        return self.grid.regrouped(self.grid.transform(values), frequencies)


def reached_frequencies(layer: FourierQNN, groups: Sequence[int]) -> np.ndarray:
    """All that the features of these groups reach, sorted."""
    width = layer.quantum_circuit.features
    encodings = {layer.terms(group * width + k) for group in groups for k in range(width)}
    return distinct(np.concatenate([wavenumbers(terms)[0] for terms in encodings]))


@functools.lru_cache(maxsize=32)
def _feature_axis(circuit: FourierCircuit, terms: tuple[Term, ...], what: str) -> Axis:
    scales = np.array([term.scale for term in terms])
    if not np.isfinite(scales).all():
        raise ValueError("The layer's scales are not finite, so it has no frequencies.")
    if all(len(term.slots) == 1 for term in terms):
        return integer_axis(scales, np.ones(len(terms), int), 1, what, SMALLER)
    # Golomb's gates make up one diagonal operator. Its initial eigenvalues have whole differences,
    # all distinct, and need far fewer points than its gates would one by one.
    initial, present = (
        np.subtract.outer(values, values) for values in map(eigenvalues, (circuit.terms, terms))
    )
    highest = round(initial.max())
    frequencies = np.full(2 * highest + 1, np.nan)
    frequencies[np.rint(initial).astype(int) + highest] = present
    return Axis(np.array([term.scale for term in circuit.terms]), frequencies)


@torch.inference_mode(False)
def traced_series(layer: LayerCircuit) -> tuple[Tensor, Tensor]:
    """The frequencies, and the coefficients with an axis for each feature and one for outputs."""
    if layer.trace is None:
        raise ValueError(
            "A spectrum needs a circuit that qtorch can trace, and this one it cannot. "
            "Call the layer and print it, which says why."
        )
    circuit = light_cone(layer.trace.circuit)
    at_origin = layer.call._replace(inputs=torch.zeros_like(layer.call.inputs[:1]))
    leaves = layer.trace.leaves(at_origin.inputs, at_origin.weights, at_origin.copies)
    origin, *others = (each.detach().cpu() for each in leaves)
    encoding = parameters_reading(circuit, [0])
    slopes = _slopes(circuit, encoding, [origin, *others])
    steps = np.array([2 if len(circuit.gates[k].wires) > 1 else 1 for k in encoding], int)
    power, what = 2 if circuit.variances else 1, "This spectrum"
    grid = SampleGrid([integer_axis(own, steps, power, what, _FEWER) for own in slopes.T])
    qubits = 2 * layer.qubits if circuit.is_noisy else layer.qubits
    grid.check_size(what, 1, circuit.outputs, qubits, _FEWER)
    shifted = with_shifts(circuit, encoding, per_row=True)

    def run(angles: Tensor) -> Tensor:
        job = Job(shifted, len(angles), 1, (len(angles), circuit.outputs), torch.float64)
        return layer.simulator.prepare(job)([origin.expand(len(angles), -1), *others, angles])

    series = grid.transform(grid.sample(run))
    frequencies = _frequencies_with_coefficients(grid, series)
    size = len(frequencies) ** len(grid.axes) * circuit.outputs
    check_size(what, size, MAX_COEFFICIENTS, "coefficients", _FEWER)
    return torch.from_numpy(frequencies), grid.regrouped(series, frequencies)


@torch.enable_grad()
def _slopes(circuit: TracedCircuit, encoding: list[int], leaves: list[Tensor]) -> np.ndarray:
    """`(gates, features)`, once the trace has shown those gates' angles to be linear."""
    degrees: list[float] = []  # Of each node, as a polynomial in the inputs.
    for node in circuit.nodes:
        own = [degrees[argument] for argument in node.arguments]
        if node.operation is LEAF:
            degrees.append(1 if node.a == 0 else 0)
        elif node.operation is MUL:
            degrees.append(sum(own))
        elif node.operation in (ADD, SUB) or (node.operation is DIV and own[1] == 0):
            degrees.append(max(own))
        else:
            degrees.append(math.inf if any(own) else 0)
    nodes = parameters(circuit)
    channels = (gate for gate in circuit.gates if isinstance(gate, Channel))
    in_noise = any(degrees[node] for channel in channels for node in channel.values)
    if in_noise or any(k >= len(circuit.gates) or degrees[nodes[k]] > 1 for k in encoding):
        raise ValueError(
            "This circuit is no Fourier series in its inputs: they must reach it only through "
            "angles that are linear in them. Apply functions such as tanh before the layer."
        )
    if not encoding:
        return np.zeros((0, leaves[0].numel()))
    # Row k gives the angle of gate k, so one backward pass keeps the gates apart.
    rows = leaves[0].repeat(len(encoding), 1).requires_grad_()
    values = NodeValues(circuit, [nodes[k] for k in encoding])
    angles = values.in_order([rows, *leaves[1:]], len(rows)).diagonal()
    slopes = torch.autograd.grad(angles.sum(), rows)[0].numpy()
    if not np.isfinite(slopes).all():
        raise ValueError("The circuit's weights are not finite, so it has no frequencies.")
    return slopes


def _frequencies_with_coefficients(grid: SampleGrid, series: Tensor) -> np.ndarray:
    """The same for every axis: -K to K if they are whole, or else those that are reached."""
    kept = []
    for dim, (_, frequencies) in enumerate(grid.axes):
        # Controls allow half frequencies, which cancel in most circuits.
        is_reached = (series.abs().movedim(dim, 0).flatten(1).amax(1) > _ZERO).numpy()
        kept.append(frequencies[is_reached | is_reached[::-1] | (frequencies.round(10) % 1 == 0)])
    reached = distinct(np.concatenate(kept))
    if (reached.round(10) % 1).any():
        return reached
    highest = round(reached[-1])
    check_size("This spectrum", highest, MAX_COEFFICIENTS, "coefficients", _FEWER)
    return np.arange(-highest, highest + 1)
