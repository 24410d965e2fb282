"""Fourier accessibility: how freely a circuit can set its coefficients."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from qtorch.analysis.drawing import Numbers, axes
from qtorch.analysis.layer_circuit import (
    LayerCircuit,
    example_rows,
    preserving_rng_state,
    stateful_layer,
)
from qtorch.analysis.layer_series import GroupSeries, reached_frequencies
from qtorch.analysis.models import ModelLike, check_index, fourier_layer
from qtorch.analysis.rank import DRAWS, SPARE, rank_at
from qtorch.analysis.sizes import MAX_COEFFICIENTS, check_size
from qtorch.checks import check_count
from qtorch.circuits.ansatz import Ansatz
from qtorch.circuits.fourier import FourierCircuit
from qtorch.layers.fourier import FourierQNN
from qtorch.layers.switching import warn_of_unused_noise
from qtorch.layers.torch_layer import TorchLayer
from qtorch.maths.encodings import wavenumbers


def coefficient_phases(
    layer: ModelLike, samples: int = 10_000, *, output: int = 0, seed: int = 0
) -> Tensor:
    """The arguments of the Fourier coefficients of random circuits.

    Weights are drawn uniformly from [0, 2π), as in App. C of
    Kordzanganeh et al., https://arxiv.org/abs/2212.00736. The layer's own are not read.

    Args:
        layer: A `FourierQNN`, or a model or loaded checkpoint that holds one. Of several groups,
            the first is used.
        samples: How many circuits.
        output: Which measured qubit.
        seed: The seed of the weights.

    Returns:
        `(samples, frequencies)` in [-π, π], with a column for each of `layer.frequencies`. With
        several features a circuit, the columns are the frequency vectors after 0 in lexical order.

    Examples:
        >>> from qtorch import FourierQNN
        >>> coefficient_phases(FourierQNN(1), samples=100).shape
        torch.Size([100, 4])
    """
    return _phases(fourier_layer(layer), samples, output, seed)[1]


def _phases(layer: FourierQNN, samples: int, output: int, seed: int) -> tuple[list[str], Tensor]:
    """A name for each frequency, and the phases."""
    samples = check_count("samples", samples)
    output = check_index("output", output, layer.quantum_circuit.outputs)
    what = f"Sampling {samples:,} circuits"
    group, frequencies = _first_group(layer, samples, what)
    circuit, axis = group.circuit, torch.from_numpy(frequencies)
    size = max(circuit.num_weights, len(axis) ** circuit.features) * samples
    check_size(what, size, 4 * MAX_COEFFICIENTS, "numbers", "Use fewer samples.")
    weights = np.random.default_rng(seed).uniform(0, math.tau, (samples, circuit.num_weights))
    values = group.values(torch.from_numpy(weights))
    series = group.coefficients(values[..., output], frequencies).flatten(0, -2)
    # With trained scales the axis also holds frequencies that only other features reach.
    kept = (series.abs().amax(1) > 0) | (layer.scales is None)
    kept[: len(series) // 2 + 1] = False
    vectors = torch.cartesian_prod(*[axis] * circuit.features).reshape(len(series), -1)[kept]
    labels = [", ".join(f"{k:.4g}" for k in vector) for vector in vectors.tolist()]
    return labels, series[kept].angle().t()


def plot_phases(
    layer: ModelLike,
    columns: Sequence[int] | None = None,
    *,
    samples: int = 10_000,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coefficient phases of random circuits against each other.

    Args:
        layer: A `FourierQNN`, or a model or loaded checkpoint that holds one.
        columns: Up to four columns of `coefficient_phases`, counted from 0. One gives a histogram,
            two a plane and three a cube; a fourth is the colour. By default the first four, or the
            first two on flat axes.
        samples: How many circuits.
        seed: The seed of the weights.
        ax: Where to draw. A cube needs `projection="3d"`. By default, on a new figure.

    Examples:
        >>> from qtorch import FourierQNN
        >>> ax = plot_phases(FourierQNN(1), [0, 1], samples=100)
    """
    labels, phases = _phases(fourier_layer(layer), samples, 0, seed)
    flat = ax is not None and ax.name != "3d"
    columns = range(min(len(labels), 2 if flat else 4)) if columns is None else columns
    chosen = [check_index("column", column, len(labels)) for column in columns]
    fitting = (1, 2) if flat else (3, 4)
    if len(chosen) not in ((1, 2, 3, 4) if ax is None else fitting):
        raise ValueError(
            f"{len(chosen)} columns do not fit these axes. Flat axes take one or two, and axes "
            "with projection='3d' take three or four."
        )
    points = phases[:, chosen].t().numpy()
    titles = [f"arg c({labels[column]})" for column in chosen]
    plot: Any = axes(ax, (5.2, 4.2), "3d" if len(chosen) > 2 else None)
    style = {"s": 2, "linewidths": 0, "rasterized": True}
    limits, ticks = (-math.pi, math.pi), ([-math.pi, 0, math.pi], ["−π", "0", "π"])
    if len(chosen) == 1:
        plot.hist(points[0], bins=40, range=limits)
        plot.set_ylabel("circuits")
    elif len(chosen) == 2:
        plot.scatter(*points, alpha=0.5, **style)
    else:
        colours = {"c": points[3], "cmap": "hsv", "clim": limits} if len(chosen) == 4 else {}
        cloud = plot.scatter(*points[:3], depthshade=False, **colours, **style)
        plot.set_box_aspect(None, zoom=0.9)
        if colours:
            bar = plot.figure.colorbar(cloud, ax=plot, label=titles[3], shrink=0.6, pad=0.08)
            bar.set_ticks(ticks[0], labels=ticks[1])
    for letter, title in zip("xyz", titles, strict=False):
        getattr(plot, f"{letter}axis").set_ticks(*ticks)
        plot.set(**{f"{letter}label": title, f"{letter}lim": limits})
    return plot


def num_directions(layer: ModelLike) -> int:
    """How many real numbers the Fourier series of one circuit hold: 2K + 1 for K frequencies.

    Features of a circuit multiply this number, and so do its outputs.

    Args:
        layer: A `FourierQNN`, or a model or loaded checkpoint that holds one.

    Examples:
        >>> from qtorch import FourierQNN
        >>> num_directions(FourierQNN(1)), num_directions(FourierQNN(2, 3))
        (9, 243)
    """
    layer = fourier_layer(layer)
    circuit = layer.quantum_circuit
    counts = (len(wavenumbers(layer.terms(feature))[0]) for feature in range(circuit.features))
    return circuit.outputs * math.prod(counts)


def jacobian_rank(
    layer: ModelLike, *, x: Numbers | None = None, current: bool = False, seed: int = 0
) -> int:
    r"""In how many independent directions the weights can move the Fourier coefficients.

    This is the rank of $\partial c / \partial \theta$. At `num_directions(layer)` no equation ties
    the coefficients together, though their sizes stay bounded. Singular values under 1e-12 count
    as zero.

    Args:
        layer: A `FourierQNN` or a `TorchLayer`, or a model or loaded checkpoint that holds one. Of
            several groups, the first is used. Scales are held fixed.
        x: For a `TorchLayer`, which need be no Fourier series: the rows at which its outputs are
            taken. A number of features stands for enough rows from [0, 2π) to fix the function.
        current: Use the layer's own weights. By default, the highest rank at three random sets,
            which is the rank almost everywhere.
        seed: The seed of those sets.

    Examples:
        >>> from qtorch import FourierQNN
        >>> jacobian_rank(FourierQNN(1)), jacobian_rank(FourierQNN(1, layout="sequential"))
        (9, 5)
    """
    layer = stateful_layer(layer)
    if not isinstance(layer, FourierQNN):
        return _output_rank(layer, x, current, seed)
    group, frequencies = _first_group(layer, 1, "This Jacobian")
    weights = layer.weight[0].detach().cpu().double().flatten() if current else None
    return _coefficient_rank(
        group, frequencies, group.circuit, num_directions(layer), seed, weights
    )


def least_depth(layer: ModelLike, *, max_depth: int = 64, seed: int = 0) -> int:
    """The least `depth` at which a layer like this one has `jacobian_rank == num_directions`.

    Args:
        layer: A `FourierQNN` of any depth, or a model or loaded checkpoint that holds one.
        max_depth: Where to give up.
        seed: The seed of the random weights.

    Raises:
        ValueError: Doubling the depth no longer raises the rank, or `max_depth` is too low. The
            message gives the rank that was reached.

    Examples:
        >>> from qtorch import FourierQNN
        >>> least_depth(FourierQNN(1, encoding="linear", layout="sequential"))
        1
    """
    layer, max_depth = fourier_layer(layer), check_count("max_depth", max_depth)
    (group, frequencies), wanted = _first_group(layer, 1, "This Jacobian"), num_directions(layer)
    ansatz = group.circuit.ansatz

    @cache
    def circuit(depth: int) -> FourierCircuit:
        deeper = Ansatz.of(ansatz.template, depth, ansatz.num_wires, None)
        return replace(group.circuit, ansatz=deeper)

    @cache
    def rank(depth: int) -> int:
        return _coefficient_rank(group, frequencies, circuit(depth), wanted, seed)

    if circuit(layer.depth).ansatz.shapes != ansatz.shapes:
        raise ValueError(
            "The layer's ansatz_shape fixes its weights, so depth changes nothing. "
            "Build it with several shapes and compare their jacobian_rank."
        )
    # Below one layer a qubit, the rank can stall just because some gates cannot reach the output.
    depth = min(ansatz.num_wires, max_depth)
    while rank(depth) < wanted:
        deeper = min(2 * depth, max_depth)
        if deeper == depth:
            raise ValueError(
                f"At max_depth={max_depth} the circuit moves in {rank(depth)} of {wanted} "
                "directions. Raise max_depth, or use fewer frequencies."
            )
        if deeper == 2 * depth and rank(deeper) <= rank(depth):
            raise ValueError(
                f"No depth reaches all {wanted} directions: the rank is {rank(depth)} at depth "
                f"{depth} and no higher at depth {deeper}. Use layout='parallel', an encoding "
                "with fewer frequencies for its qubits, or a richer ansatz."
            )
        depth = deeper
    candidates = (d for d in range(1, depth + 1) if circuit(d).num_weights >= wanted)
    return next(d for d in candidates if rank(d) == wanted)


def _first_group(layer: FourierQNN, circuits: int, what: str) -> tuple[GroupSeries, np.ndarray]:
    """A layer's first group, and the frequencies that it reaches."""
    warn_of_unused_noise(layer, "This analysis describes")
    return GroupSeries(layer, 0, circuits, what), reached_frequencies(layer, [0])


@torch.inference_mode(False)
def _output_rank(layer: TorchLayer, x: Numbers | None, current: bool, seed: int) -> int:
    random = np.random.default_rng(seed)
    with preserving_rng_state():
        count = len(LayerCircuit.of(layer, example_rows(layer, x, 1)).weights) + SPARE
        circuit = LayerCircuit.of(layer, example_rows(layer, x, count, random))
        size = count * len(circuit.call.inputs) << circuit.qubits
        check_size("This Jacobian", size, 2**32, "simulated amplitudes", "Use a smaller circuit.")
        sets = circuit.weights[None] if current else circuit.random_weights(DRAWS, random)
        return max(rank_at(circuit, weights, random) for weights in sets)


@torch.inference_mode(False)
def _coefficient_rank(
    group: GroupSeries,
    frequencies: np.ndarray,
    circuit: FourierCircuit,
    most: int,
    seed: int,
    weights: Tensor | None = None,
) -> int:
    """For a circuit with the group's encoding, at these weights or else at random ones."""
    rows = max(group.grid.size, len(frequencies) ** circuit.features)
    entries = rows * circuit.outputs * circuit.num_weights
    check_size("This Jacobian", entries, MAX_COEFFICIENTS, "entries")
    check_size("This Jacobian", entries << circuit.num_wires, 2**32, "simulated amplitudes")

    def to_coefficients(slopes: Tensor) -> Tensor:
        series = group.coefficients(slopes, frequencies).flatten(0, -2)
        # c(-k) is the conjugate of c(k), so these sums hold every real and imaginary part.
        return series.real + series.imag

    sampled = LayerCircuit.bare(circuit, group.grid.angles(range(group.grid.size)))
    best, random = 0, np.random.default_rng(seed)
    for each in sampled.random_weights(DRAWS, random) if weights is None else [weights]:
        best = max(best, rank_at(sampled, each, random, to_coefficients))
        if best == most:
            break
    return best
