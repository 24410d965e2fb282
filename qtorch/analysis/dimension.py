"""The effective dimension of Abbas et al., https://arxiv.org/abs/2011.00027."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.drawing import Numbers
from qtorch.analysis.layer_circuit import (
    LayerCircuit,
    example_rows,
    preserving_rng_state,
    stateful_layer,
)
from qtorch.analysis.models import ModelLike
from qtorch.analysis.sizes import MAX_AMPLITUDES, check_size
from qtorch.checks import check_count
from qtorch.layers.fourier import FourierQNN

_ROWS_AT_ONCE = 2**12
#: A smaller probability is rounding error, and so is its gradient.
_NEGLIGIBLE = 1e-14


@torch.inference_mode(False)
@torch.enable_grad()
def effective_dimension(
    layer: ModelLike,
    x: Numbers | None,
    n: int | None = None,
    *,
    samples: int = 100,
    probabilities: Callable[[Tensor], Tensor] | None = None,
    weight_range: tuple[float, float] = (-1.0, 1.0),
    gamma: float = 1.0,
    seed: int = 0,
) -> float:
    r"""How many of a circuit's weights a data set of n rows can tell apart.

    $$d_{\gamma,n} = \frac{2}{\log \kappa} \log \mathbb{E}_\theta \sqrt{\det(I + \kappa \hat
    F(\theta))}, \qquad \kappa = \frac{\gamma n}{2\pi \log n}$$

    $\hat F$ is the Fisher information of the classes given a row, averaged over the rows and scaled
    so that its mean trace is the number of weights. From Abbas et al., "The power of quantum neural
    networks", [arXiv:2011.00027](https://arxiv.org/abs/2011.00027).

    Args:
        layer: A `TorchLayer` or a `FourierQNN` of one group, or a model that holds one. Its own
            weights are not read, and scales are held fixed.
        x: The layer's inputs, `(rows, features)`.
        n: The size of the data set. By default, the rows of `x`.
        samples: How many sets of weights.
        probabilities: Maps `(rows, outputs)` to `(rows, classes)`, row by row. By default outputs
            that are probabilities are the classes', and others are the means of outcomes ±1, each
            measured on its own. The paper reads the parity of all qubits in that way.
        weight_range: Weights are drawn uniformly from here. The default is the paper's.
        gamma: The constant γ, in (0, 1].
        seed: The seed of the weights.

    Examples:
        >>> from qtorch import FourierQNN
        >>> layer = FourierQNN(1)  # 36 weights, which move a series of 9 coefficients.
        >>> 5 < effective_dimension(layer, 6 * torch.rand(50, 1), 10**6, samples=10) < 11
        True
    """
    layer, samples = stateful_layer(layer), check_count("samples", samples)
    if isinstance(layer, FourierQNN) and layer.groups > 1:
        raise ValueError(
            f"This takes one circuit, but the layer has {layer.groups} groups. Build a FourierQNN "
            "of one group's size."
        )
    random = np.random.default_rng(seed)
    with preserving_rng_state():
        circuit = LayerCircuit.of(layer, example_rows(layer, x, 100, random))
        rows, count = len(circuit.call.inputs), len(circuit.weights)
        n = check_count("n", rows if n is None else n, minimum=2)
        kappa = gamma * n / (math.tau * math.log(n))
        if not 0 < gamma <= 1 or kappa <= 1 or n < 3:
            raise ValueError(
                f"n={n} and gamma={gamma} must have 0 < γ ≤ 1 and γ n > 2π log n, which takes at "
                "least 19 rows. Give the size of the data set as n."
            )
        size, advice = count * max(count, rows), "Use fewer rows or weights."
        check_size("The Fisher information", size, MAX_AMPLITUDES >> 4, "numbers", advice)
        drawn = circuit.random_weights(samples, random, *weight_range)
        to_classes = probabilities or _default_classes(circuit, drawn[0])
        blocks = drawn.split(max(1, min(_ROWS_AT_ONCE // rows, 2**22 // max(size, 1))))
        spectra = torch.cat([_fisher_spectra(circuit, each, to_classes) for each in blocks])
    trace = float(spectra.sum(1).mean())
    if trace < _NEGLIGIBLE:
        return 0.0
    halves = torch.log1p(kappa * count / trace * spectra).sum(1) / 2
    return 2 * (float(halves.logsumexp(0)) - math.log(samples)) / math.log(kappa)


def _default_classes(circuit: LayerCircuit, weights: Tensor) -> Callable[[Tensor], Tensor]:
    inputs = circuit.call.inputs
    outputs = circuit.outputs(inputs, weights.expand(len(inputs), -1))
    sums = outputs.sum(1)  # Several distributions side by side sum to their number.
    is_whole = bool(((sums - sums[0].round().clamp(min=1)).abs() < 1e-9).all())
    if is_whole and outputs.min() > -1e-9 and outputs.shape[1] > sums[0].round():
        return lambda values: values
    return lambda means: torch.cat([1 + means, 1 - means], 1) / 2


def _fisher_spectra(
    circuit: LayerCircuit, weights: Tensor, to_classes: Callable[[Tensor], Tensor]
) -> Tensor:
    """The eigenvalues of the mean of Σ ∂p ∂p / p over the rows, for each set of weights."""
    inputs, (sets, count) = circuit.call.inputs, weights.shape
    # Each row has its own copy of the weights, so one backward pass gives per-row gradients.
    copies = weights.repeat_interleave(len(inputs), 0).requires_grad_()
    chances = to_classes(circuit.outputs(inputs.repeat(sets, 1), copies))
    if chances.dim() != 2 or len(chances) != len(copies) or not (chances > -1e-9).all():
        raise ValueError(
            "The classes' probabilities must be (rows, classes), finite and not negative. Outputs "
            "outside [-1, 1] need probabilities=, such as lambda y: y.softmax(1)."
        )
    fisher = weights.new_zeros(sets, count, count)
    if chances.requires_grad:
        for chance in chances.unbind(1):
            seed = torch.where(chance > _NEGLIGIBLE, chance.detach().rsqrt(), 0)
            [slopes] = torch.autograd.grad(chance, copies, seed, retain_graph=True)
            by_set = slopes.unflatten(0, (sets, len(inputs)))
            fisher += by_set.mT @ by_set / len(inputs)
    return torch.linalg.eigvalsh(fisher).clamp(min=0)
