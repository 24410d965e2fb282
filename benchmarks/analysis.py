"""Analysis of Fourier layers, beside PennyLane's `qml.fourier.coefficients` on the same circuit."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from benchmarks.harness import Case

Call = Callable[[], object]


def _layer(features: int, options: dict[str, Any]) -> Any:
    import torch

    import qtorch

    torch.manual_seed(0)
    return qtorch.FourierQNN(features, dtype=torch.float64, **options)


def ours(function: str, features: int, options: dict[str, Any], **arguments: Any) -> Call:
    from qtorch import analysis

    return partial(getattr(analysis, function), _layer(features, options), **arguments)


def our_spectrum(features: int, options: dict[str, Any]) -> Call:
    call: Any = ours("spectrum", features, options)
    return lambda: call().coefficients.abs()


def pennylane_spectrum(features: int, options: dict[str, Any]) -> Call:
    import numpy as np
    import pennylane as qml
    import torch

    layer = _layer(features, options)
    circuit, weights = layer.quantum_circuit, layer.weight.detach().flatten()
    node = qml.QNode(circuit, qml.device("default.qubit"), diff_method=None)

    def function(x: Any) -> Any:
        inputs = torch.stack(torch.broadcast_tensors(*map(torch.tensor, x)), -1)
        return np.asarray(node(inputs, weights)[0])

    degree = int(layer.frequencies[-1])
    return lambda: abs(
        np.fft.fftshift(qml.fourier.coefficients(function, features, degree, use_broadcasting=True))
    )


def cases() -> Iterable[Case]:
    for row, features, options in [("4 frequencies", 1, {}), ("3 features, 729 terms", 3, {})]:
        contenders = {
            "qtorch": partial(our_spectrum, features, options),
            "PennyLane": partial(pennylane_spectrum, features, options),
        }
        yield Case("Spectrum", row, contenders, agree=1e-9)
    for row, function, options, arguments in [
        ("phases of 10,000 parallel circuits", "coefficient_phases", {}, {}),
        (
            "phases of 10,000 sequential circuits",
            "coefficient_phases",
            {"layout": "sequential"},
            {},
        ),
        ("phases of 100,000 parallel circuits", "coefficient_phases", {}, {"samples": 100_000}),
        ("least depth, 16 frequencies", "least_depth", {"repeats": 4}, {}),
        ("gradient variance, 10 qubits", "gradient_variance", {"repeats": 10}, {}),
    ]:
        yield Case(
            "Accessibility", row, {"qtorch": partial(ours, function, 1, options, **arguments)}
        )
