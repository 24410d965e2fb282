"""The Fourier series that a layer computes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from qtorch.analysis.drawing import Numbers, axes, label, name_ticks, whole_ticks
from qtorch.analysis.layer_circuit import (
    LayerCircuit,
    example_rows,
    preserving_rng_state,
    stateful_layer,
)
from qtorch.analysis.layer_series import GroupSeries, reached_frequencies, traced_series
from qtorch.analysis.models import (
    ModelLike,
    check_index,
    checked_names,
    circuit_input_names,
    fourier_layer,
)
from qtorch.analysis.sizes import MAX_COEFFICIENTS, SMALLER, check_size
from qtorch.layers.fourier import FourierQNN
from qtorch.layers.switching import warn_of_unused_noise
from qtorch.layers.torch_layer import TorchLayer
from qtorch.maths.encodings import wavenumbers


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A layer as Fourier series, one for each measured qubit. Call it as you would the layer.

    Attributes:
        frequencies: Every whole number from -K to K. With scales that are trained or not whole,
            the sorted frequencies that are reached.
        coefficients: Complex, with one axis along `frequencies` for each feature of a group, and a
            last axis over the series if there are several.
        features: For each series, the layer's input that each axis belongs to.
        outputs: For each series, the output that it adds to. That is its own number, unless the
            layer averages groups.

    Examples:
        >>> from qtorch import FourierQNN
        >>> spectrum(FourierQNN(2, 2, groups=2)).series(1).shape
        torch.Size([9])
    """

    frequencies: Tensor
    coefficients: Tensor
    features: tuple[range, ...]
    outputs: tuple[int, ...]

    def series(self, index: int) -> Tensor:
        """The coefficients of series number `index`, with one axis a feature."""
        check_index("index", index, len(self.outputs))
        return self.coefficients[..., index] if len(self.outputs) > 1 else self.coefficients

    def __call__(self, x: Tensor) -> Tensor:
        """The sum of the series at `(*, in_features)`, in float64."""
        x = torch.as_tensor(x).to("cpu", torch.float64)
        rows = x.reshape(-1, x.shape[-1])
        sums: dict[int, Tensor] = {}
        for index, (features, output) in enumerate(zip(self.features, self.outputs, strict=True)):
            first, *later = (torch.exp(1j * rows[:, f, None] * self.frequencies) for f in features)
            total = torch.tensordot(first, self.series(index), 1)
            for waves in later:
                total = torch.einsum("rk,rk...->r...", waves, total)
            sums[output] = sums.get(output, 0) + total.real
        return torch.stack(list(sums.values()), -1).reshape(*x.shape[:-1], len(sums))


def spectrum(layer: ModelLike, *, x: Numbers | None = None, group: int | None = None) -> Spectrum:
    r"""The exact Fourier coefficients of a `FourierQNN` or a `TorchLayer`, without aliasing.

    $$f(x) = \sum_k c_k e^{i k \cdot x}$$

    This is Eq. 1 of Kordzanganeh et al., https://arxiv.org/abs/2212.00736. It is computed in
    float64 on the exact simulator, whatever the layer's dtype and backend.

    Args:
        layer: The layer, or a model or loaded checkpoint that holds one. The series is in the
            layer's own inputs, after whatever precedes it.
        x: For a `TorchLayer`, its number of features, or rows that have as many. Its angles must be
            linear in them. Each number in a row of its output has a series.
        group: Only this circuit of a layer with `groups`.

    Raises:
        ValueError: There would be over 2^24 coefficients, or 2^30 amplitudes to simulate.

    Examples:
        >>> from qtorch import FourierQNN
        >>> result = spectrum(FourierQNN(1))
        >>> result.frequencies
        tensor([-4, -3, -2, -1,  0,  1,  2,  3,  4])
        >>> spectrum(FourierQNN(2, 3)).coefficients.shape
        torch.Size([9, 9, 3])
    """
    layer = stateful_layer(layer)
    if not isinstance(layer, FourierQNN):
        check_index("group", group or 0, 1)
        return _circuit_spectrum(layer, x)
    groups = range(layer.groups) if group is None else [check_index("group", group, layer.groups)]
    return _spectrum(layer, groups)


def _circuit_spectrum(layer: TorchLayer, x: Numbers | None) -> Spectrum:
    with preserving_rng_state():
        frequencies, series = traced_series(LayerCircuit.of(layer, example_rows(layer, x, 1)))
    *axes, outputs = series.shape
    return Spectrum(
        frequencies, series.squeeze(-1), (range(len(axes)),) * outputs, (*range(outputs),)
    )


def _spectrum(layer: FourierQNN, groups: Sequence[int]) -> Spectrum:
    circuit = layer.quantum_circuit
    width, measured = circuit.features, circuit.outputs
    warn_of_unused_noise(layer, "This analysis describes")
    # With fixed scales all groups have one encoding, so they are sampled together.
    alike = [list(groups)] if layer.scales is None else [[group] for group in groups]
    series = [GroupSeries(layer, each[0], len(groups), "This spectrum") for each in alike]
    frequencies = reached_frequencies(layer, groups)
    highest = round(frequencies[-1])
    count = len(frequencies) if circuit.prescaled else 2 * highest + 1
    advice = "Choose one circuit with group=." if len(groups) > 1 else SMALLER
    size = count**width * measured * len(groups)
    check_size("This spectrum", size, MAX_COEFFICIENTS, "coefficients", advice)
    if not circuit.prescaled:
        # Whole scales may leave gaps between -K and K, where the coefficients are zero.
        frequencies = np.arange(-highest, highest + 1)

    weights = layer.weight.detach().flatten(1).cpu().double()
    averaged = max(layer.groups // layer.out_features, 1)
    parts = [
        each.coefficients(each.values(weights[members]), frequencies).flatten(-2)
        for each, members in zip(series, alike, strict=True)
    ]
    coefficients = torch.cat(parts, -1) / averaged
    features = tuple(range(g * width, (g + 1) * width) for g in groups for _ in range(measured))
    outputs = tuple((g * measured + qubit) // averaged for g in groups for qubit in range(measured))
    return Spectrum(torch.from_numpy(frequencies), coefficients.squeeze(-1), features, outputs)


def degeneracy(layer: ModelLike, feature: int = 0) -> dict[float, int]:
    """For each frequency of a feature, how many pairs of the encoding's eigenvalues differ by it.

    Exponential encodings remove this redundancy: see Sec. II.3 and App. A.1 of
    Kordzanganeh et al., https://arxiv.org/abs/2212.00736.

    Args:
        layer: A `FourierQNN`, or a model or loaded checkpoint that holds one.
        feature: Which feature. They differ only if the scales are trained.

    Examples:
        >>> from qtorch import FourierQNN
        >>> degeneracy(FourierQNN(1, encoding="linear"))
        {-2: 1, -1: 4, 0: 6, 1: 4, 2: 1}
    """
    layer = fourier_layer(layer)
    feature = check_index("feature", feature, layer.in_features)
    frequencies, pairs = wavenumbers(layer.terms(feature))
    if not layer.quantum_circuit.prescaled:
        frequencies = frequencies.round().astype(int)
    return dict(zip(frequencies.tolist(), map(int, pairs), strict=True))


def plot_spectrum(
    layer: ModelLike,
    *,
    x: Numbers | None = None,
    output: int = 0,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the sizes of one output's Fourier coefficients.

    One feature gives stems, and a circuit of two gives a map. Otherwise each feature gets a row,
    which holds the root of the summed squares over the other features' frequencies.

    Args:
        layer: A `FourierQNN` or a `TorchLayer`, or a model or loaded checkpoint that holds one.
        x: As for `spectrum`.
        output: Which of the layer's outputs.
        feature_names: A name for each of the layer's inputs.
        ax: Where to draw. By default, on a new figure.

    Examples:
        >>> from qtorch import FourierQNN
        >>> ax = plot_spectrum(FourierQNN(1), feature_names=["time"])
    """
    layer, feature_names = stateful_layer(layer), circuit_input_names(layer, feature_names)
    if isinstance(layer, FourierQNN):
        output, width = check_index("output", output, layer.out_features), layer.in_features
        first = output * layer.groups // layer.out_features
        result = _spectrum(layer, range(first, first + max(layer.groups // layer.out_features, 1)))
    else:
        result = _circuit_spectrum(layer, len(feature_names) if x is None and feature_names else x)
        output, width = check_index("output", output, len(result.outputs)), len(result.features[0])
    named = checked_names("feature_names", feature_names, width, "x")
    chosen = [index for index, target in enumerate(result.outputs) if target == output]
    sizes = [result.series(index).abs().numpy() for index in chosen]
    shown = [named[feature] for index in chosen for feature in result.features[index]]
    frequencies, half = result.frequencies.numpy(), len(result.frequencies) // 2

    ax = axes(ax)
    whole = not result.frequencies.is_floating_point()
    if whole:
        whole_ticks(ax.xaxis)
    if len(shown) == 1:
        stems = ax.stem(frequencies[half:], sizes[0][half:], basefmt=" ")
        stems.markerline.set_markersize(5 if half < 40 else 2)
        ax.set_ylim(bottom=0)
        return label(ax, f"frequency in {shown[0]}", "|coefficient|")
    if len(shown) == sizes[0].ndim == 2:
        mesh = ax.pcolormesh(frequencies, frequencies, sizes[0].T, vmin=0, rasterized=True)
        if whole:
            whole_ticks(ax.yaxis)
        label(ax, *(f"frequency in {name}" for name in shown))
    else:
        rows = [
            np.linalg.norm(np.moveaxis(size, axis, 0).reshape(len(size), -1), axis=1)[half:]
            for size in sizes
            for axis in range(size.ndim)
        ]
        mesh = ax.pcolormesh(frequencies[half:], range(len(rows)), rows, vmin=0, rasterized=True)
        name_ticks(ax.yaxis, shown, 16)
        ax.invert_yaxis()
        label(ax, "frequency", "")
    ax.figure.colorbar(mesh, ax=ax, label="|coefficient|")
    return ax
