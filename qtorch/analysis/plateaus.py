"""Barren plateaus: how gradients shrink as circuits widen."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from matplotlib.axes import Axes

from qtorch.analysis.drawing import Numbers, axes, label, legend, whole_ticks
from qtorch.analysis.layer_circuit import (
    LayerCircuit,
    check_finite,
    example_rows,
    preserving_rng_state,
    stateful_layer,
)
from qtorch.analysis.models import ModelLike
from qtorch.analysis.sizes import MAX_AMPLITUDES, check_size
from qtorch.checks import check_count
from qtorch.layers.metric import StatefulLayer

#: A slope that never exceeds this is the rounding error of one that is always zero.
_ROUNDING = 1e-13


def gradient_variance(
    layer: ModelLike, samples: int = 200, *, x: Numbers | None = None, seed: int = 0
) -> float:
    r"""The variance of $\partial f / \partial \theta$ over random circuits, averaged over weights.

    $f$ is the first output of one circuit. Weights and inputs are drawn uniformly from [0, 2π).
    Weights that cannot affect $f$ are left out, or a wide, shallow circuit would seem flat.
    In a deep circuit of n qubits the variance tends to $2^{-(n+1)}$.

    Args:
        layer: A `FourierQNN` or a `TorchLayer`, or a model or loaded checkpoint that holds one.
        samples: How many circuits.
        x: Rows to draw the inputs from instead. A `TorchLayer` needs them, or its number of
            features.
        seed: The seed of the weights and inputs.

    Examples:
        >>> from qtorch import FourierQNN
        >>> gradient_variance(FourierQNN(3)) < gradient_variance(FourierQNN(3, groups=3)) / 5
        True
    """
    return _variance(stateful_layer(layer), samples, x, seed)[1]


@torch.inference_mode(False)
@torch.enable_grad()
def _variance(
    layer: StatefulLayer, samples: int, x: Numbers | None, seed: int
) -> tuple[int, float]:
    """The circuit's qubits, and the variance."""
    samples, random = check_count("samples", samples, minimum=2), np.random.default_rng(seed)
    with preserving_rng_state():
        circuit = LayerCircuit.of(layer, example_rows(layer, x, 1))
        size = samples * max(1 << circuit.qubits, len(circuit.weights))
        advice = "Use fewer samples or qubits."
        check_size(f"Sampling {samples:,} gradients", size, MAX_AMPLITUDES >> 4, "numbers", advice)
        rows = example_rows(layer, x, samples, random)
        rows = rows if len(rows) == samples else rows[random.integers(len(rows), size=samples)]
        inputs = LayerCircuit.of(layer, rows).call.inputs
        weights = circuit.random_weights(samples, random).requires_grad_()
        [slopes] = torch.autograd.grad(circuit.outputs(inputs, weights)[:, 0].sum(), weights)
    sizes = check_finite(slopes).abs().amax(0)
    has_effect = sizes > _ROUNDING * max([1.0, *sizes.tolist()])
    return circuit.qubits, float(slopes[:, has_effect].var(0).mean()) if has_effect.any() else 0.0


def plot_gradient_variance(
    layers: Iterable[ModelLike] | Mapping[str, Iterable[ModelLike]],
    samples: int = 200,
    *,
    x: Numbers | Callable[..., Numbers] | None = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw `gradient_variance` against the qubits of a circuit. A plateau is a falling line.

    Args:
        layers: Layers of growing width, or several such families by name.
        samples: How many circuits for each layer.
        x: As for `gradient_variance`, or a function that gives it for a layer.
        seed: The seed of the weights and inputs.
        ax: Where to draw. By default, on a new figure.

    Examples:
        >>> from qtorch import FourierQNN
        >>> plot_gradient_variance(FourierQNN(1, repeats=n) for n in (1, 2, 3)).get_xlabel()
        'qubits'
    """
    families = layers if isinstance(layers, Mapping) else {"": layers}
    curves = []
    for family in families.values():
        if not isinstance(family, Iterable) or not (members := list(map(stateful_layer, family))):
            raise ValueError("Give a list of layers, such as [FourierQNN(n) for n in (1, 2, 3)].")
        points = [_variance(m, samples, x(m) if callable(x) else x, seed) for m in members]
        curves.append(np.transpose(sorted(points)))
    ax = axes(ax)
    lines = [ax.semilogy(*curve, marker="o")[0] for curve in curves]
    if families is layers:
        legend(ax, lines, families)
    whole_ticks(ax.xaxis)
    return label(ax, "qubits", "variance of the gradient")
