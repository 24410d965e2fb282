"""Spectra, gradient variances, ranks and drawings of a `TorchLayer`."""

import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import qtorch
from qtorch import analysis
from tests.analysis.states.reference import hardware_efficient, layer_of, rows

ENCODERS = [
    lambda angle: qml.RX(angle, 0),
    lambda angle: qml.PhaseShift(angle, 1),
    lambda angle: qml.CRY(angle, [1, 0]),
    lambda angle: qml.IsingXX(angle, [0, 1]),
]


def twin_of(fourier):
    """A `FourierQNN`'s circuit and weights, as a user's."""

    def circuit(inputs, weights):
        return fourier.quantum_circuit(inputs, weights)

    layer = layer_of(circuit, {"weights": fourier.weight.numel()}, fourier.num_qubits)
    layer.load_state_dict({"weights": fourier.weight.flatten()})
    return layer


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from(ENCODERS), st.sampled_from([1, -1, 3, 0.5, None]), st.booleans()),
        max_size=3,
    ),
    st.sampled_from([qml.expval, qml.var]),
)
def test_the_series_is_the_layer(gates, measure):
    def circuit(inputs, weights, gains):
        qml.StronglyEntanglingLayers(weights[:1], range(2))
        for k, (gate, scale, mixed) in enumerate(gates):
            feature = inputs[..., k % 2] - mixed * inputs[..., 1] / 2
            gate(feature * (scale or gains[k].sin()) + gains[k])
            qml.StronglyEntanglingLayers(weights[k + 1 : k + 2], range(2))
        qml.RZ(inputs[..., 0].tanh(), 2)  # No output can see this.
        return [measure(qml.Z(0)), qml.expval(qml.X(1))]

    layer, x = layer_of(circuit, {"weights": (4, 2, 3), "gains": 3}, 3), 20 * rows(6, 2)
    assert_close(analysis.spectrum(layer, x=2)(x), layer(x))


def test_a_twin_of_the_fourier_layer_has_its_analyses():
    fourier = qtorch.FourierQNN(1, dtype=torch.float64)
    twin, expected = twin_of(fourier), analysis.spectrum(fourier)
    found = analysis.spectrum(nn.Sequential(nn.Linear(3, 1), twin), x=1)
    assert_close(found.frequencies, expected.frequencies)
    assert_close(found.coefficients, expected.coefficients)
    assert analysis.gradient_variance(twin, x=1) == pytest.approx(
        analysis.gradient_variance(fourier)
    )
    assert analysis.jacobian_rank(twin, x=1) == analysis.jacobian_rank(twin, x=1, current=True) == 9
    assert analysis.jacobian_rank(twin, x=6 * rows(4, 1)) == 4
    assert analysis.jacobian_rank(twin_of(qtorch.FourierQNN(1, layout="sequential")), x=1) == 5
    assert analysis.plot_spectrum(twin, feature_names=["t"]).get_xlabel() == "frequency in t"
    assert analysis.plot_gradient_variance([twin], 5, x=1).lines[0].get_xdata() == [2]


def test_a_series_in_eight_features():
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(8))
        qml.BasicEntanglerLayers(weights, range(8))
        return qml.expval(qml.Z(7))

    layer, x = layer_of(circuit, {"weights": (1, 8)}), rows(3, 8)
    assert_close(analysis.spectrum(layer, x=x)(x)[:, 0], layer(x))


def test_a_noisy_circuit():
    def circuit(inputs, weights):
        qml.RY(2 * inputs[..., 0] + weights[0], 0)
        qml.DepolarizingChannel(0.3, 0)
        qml.RZ(weights[1], 0)
        return qml.expval(qml.Z(0))

    layer = layer_of(circuit, {"weights": 2}, 1, "default.mixed")
    sizes = analysis.spectrum(layer, x=1).coefficients.abs()
    assert sizes.tolist() == pytest.approx([0.3, 0, 0, 0, 0.3])
    assert analysis.jacobian_rank(layer, x=1) == 1
    assert analysis.gradient_variance(layer, 5000, x=1) == pytest.approx(0.6**2 / 2, rel=0.05)


def test_gradient_variance_in_closed_form():
    def circuit(inputs, weights):
        qml.RY(weights[0], 0)
        qml.RY(weights[1], 1)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    found = analysis.gradient_variance(layer_of(circuit, {"weights": 2}), 20_000)
    assert found == pytest.approx(1 / 4, abs=0.005)


@pytest.mark.parametrize("qubits", [1, 4, 9])
def test_gradient_variance_leaves_out_weights_that_cannot_affect_the_output(qubits):
    def circuit(inputs, weights):
        for wire in range(qubits):
            qml.RY(weights[wire], wire)
        return qml.expval(qml.Z(0))

    # The only slope is -sin(w), whose variance is 1/2.
    found = analysis.gradient_variance(layer_of(circuit, {"weights": (qubits,)}), 5000)
    assert found == pytest.approx(1 / 2, abs=0.02)


def test_what_is_no_fourier_series_is_refused():
    def amplitudes(inputs, weight):
        qml.AmplitudeEmbedding(inputs, [0], normalize=True)
        qml.RY(weight, 0)
        return qml.expval(qml.Z(0))

    for layer in (hardware_efficient(2), layer_of(amplitudes, {"weight": ()})):
        with pytest.raises(ValueError, match="no Fourier series"):
            analysis.spectrum(layer, x=2)


def test_drawing():
    def circuit(inputs, weights):
        qml.RX(2 * inputs[0], "a")
        qml.RY(inputs[1].tanh(), "$b$")
        qml.RZ(inputs[1] * weights[0, 0], "a")
        qml.BasicEntanglerLayers(weights, ["a", "$b$"])
        return [qml.expval(qml.Z("a") @ qml.X("$b$")), qml.probs("a")]

    layer = layer_of(circuit, {"weights": (1, 2)})
    texts = {
        text.get_text() for text in analysis.plot_circuit(layer, feature_names=["t", "u"]).texts
    }
    gates = {"RX\n2 t", "RY\nf(u)", "RZ\nf(u)", "BasicEntanglerLayers", "⟨Z@X⟩", "probability"}
    assert texts == {"TorchLayer, circuit: 2 qubits", "a", "$b$", *gates}
    expanded = analysis.plot_circuit(nn.Sequential(layer), x=2, expand=True)
    assert [text.get_text() for text in expanded.texts].count("RX") == 2
