"""What a circuit can reach with random weights: Sim et al., https://arxiv.org/abs/1905.10876."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.drawing import Numbers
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

_AMPLITUDES_AT_ONCE = 2**20


def expressibility(
    layer: ModelLike,
    x: Numbers | None = None,
    *,
    samples: int = 5000,
    bins: int = 75,
    seed: int = 0,
) -> float:
    r"""How far a circuit's states are from uniformly random ones. Lower is more expressive.

    $$D_{KL}\left(\hat P(F) \,\|\, P_{Haar}(F)\right), \qquad P_{Haar}(F) = (N-1)(1-F)^{N-2}$$

    $\hat P$ is the histogram of fidelities between pairs of states whose weights are drawn
    uniformly from [0, 2π). The defaults are those of Sim, Johnson and Aspuru-Guzik,
    [arXiv:1905.10876](https://arxiv.org/abs/1905.10876). The layer's own weights are not read.

    Args:
        layer: A `TorchLayer` or a `FourierQNN`, or a model that holds one. Of several groups, the
            first is used. Its states must be pure.
        x: The inputs: one row, or rows of which each state takes one at random, or a number of
            zeros. A `FourierQNN`, and a circuit that reads no inputs, need none.
        samples: How many pairs.
        bins: How many bins divide [0, 1].
        seed: The seed of the weights.

    Examples:
        >>> from qtorch import FourierQNN
        >>> expressibility(FourierQNN(1)) < 0.02
        True
    """
    samples, bins = check_count("samples", samples), check_count("bins", bins)
    counts, size = np.zeros(bins), 0
    with preserving_rng_state(), torch.no_grad():
        for states in _random_states(layer, x, 2 * samples, seed):
            fidelities = torch.linalg.vecdot(states[::2], states[1::2]).abs().square().clamp(max=1)
            counts += np.histogram(fidelities.cpu(), bins, (0, 1))[0]
            size = states.shape[1]
    # A bin holds (1 - a)^(N-1) - (1 - b)^(N-1). Wide circuits need logarithms to keep that above 0.
    left = np.arange(bins, 0, -1)
    haar = (size - 1) * np.log(left / bins) + np.log1p(-((1 - 1 / left) ** (size - 1)))
    observed = counts[counts > 0] / samples
    return float(observed @ (np.log(observed) - haar[counts > 0]))


def entangling_capability(
    layer: ModelLike, x: Numbers | None = None, *, samples: int = 10_000, seed: int = 0
) -> float:
    r"""The mean Meyer-Wallach entanglement of a circuit's states, from 0 to 1.

    $$Q = 2 \left(1 - \frac{1}{n} \sum_k \mathrm{tr}\,\rho_k^2\right)$$

    $\rho_k$ is the state of qubit k, and weights are drawn uniformly from [0, 2π). From Sim,
    Johnson and Aspuru-Guzik, [arXiv:1905.10876](https://arxiv.org/abs/1905.10876).

    Args:
        layer: A `TorchLayer` or a `FourierQNN`, or a model that holds one. Of several groups, the
            first is used. Its states must be pure.
        x: The inputs, as for `expressibility`.
        samples: How many states.
        seed: The seed of the weights.

    Examples:
        >>> from qtorch import FourierQNN
        >>> round(entangling_capability(FourierQNN(1)), 1)
        0.4
    """
    samples, total = check_count("samples", samples), 0.0
    with preserving_rng_state(), torch.no_grad():
        for states in _random_states(layer, x, samples, seed):
            qubits = states.shape[1].bit_length() - 1
            for qubit in range(qubits):
                halves = states.unflatten(1, (2**qubit, 2, -1)).transpose(1, 2).flatten(2)
                purities = (halves @ halves.mH).abs().square().sum((1, 2))
                total += 2 * float((1 - purities).sum()) / qubits
    return max(total / samples, 0.0)


def _random_states(model: ModelLike, x: Numbers | None, count: int, seed: int) -> Iterator[Tensor]:
    """`count` states, in blocks of even length."""
    layer = stateful_layer(model)
    circuit = LayerCircuit.of(layer, example_rows(layer, x, 1))
    own, inputs = circuit.own_state(), circuit.call.inputs
    if own.dim() > 1:
        raise ValueError(
            "This is defined for pure states, but the layer's state is a density matrix. Use "
            "default.qubit and a circuit without noise or mid-circuit measurements."
        )
    size = max(len(own), len(circuit.weights))
    advice = "Use fewer samples or qubits."
    check_size(f"Sampling {count:,} states", count * size, MAX_AMPLITUDES, "numbers", advice)
    step, random = 2 * max(1, _AMPLITUDES_AT_ONCE // size // 2), np.random.default_rng(seed)
    for start in range(0, count, step):
        weights = circuit.random_weights(min(step, count - start), random)
        rows = inputs[random.integers(len(inputs), size=len(weights))]
        yield check_finite(circuit.states(rows, weights))
