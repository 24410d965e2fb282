"""Mistakes that are caught when the layer is built."""

import pennylane as qml
import pytest
import torch

from qtorch import FourierQNN


def test_an_ansatz_keeps_to_its_own_weights_and_wires():
    outside = torch.nn.Parameter(torch.tensor(0.3))
    with torch.no_grad(), pytest.raises(ValueError, match="neither train nor save"):
        FourierQNN(1, ansatz=lambda weights, wires: qml.RY(weights[0, 0, 0] + outside, 0))
    with pytest.raises(ValueError, match=r"wires \[7\]"):
        FourierQNN(1, ansatz=lambda weights, wires: qml.RY(weights[0, 0, 0], 7))
    with pytest.raises(ValueError, match="last dimension"):
        FourierQNN(1, ansatz=qml.BasicEntanglerLayers, ansatz_shape=(2, 5))


def test_a_checked_ansatz_is_built_on_the_meta_device():
    with torch.device("meta"):
        assert FourierQNN(1, ansatz=qml.SimplifiedTwoDesign).weight.is_meta


@pytest.mark.parametrize(
    "options", [{"depth": 10**9}, {"repeats": 10**9, "encoding": "linear", "layout": "sequential"}]
)
def test_an_endless_circuit_is_refused(options):
    with pytest.raises(ValueError, match="limit for their product"):
        FourierQNN(1, **options)


@pytest.mark.parametrize("encoding", [[[1, 2], [3, 4]], ["a"], torch.tensor(2.0), 2, []])
def test_scales_are_a_flat_list_of_numbers(encoding):
    with pytest.raises(ValueError, match="a list of scales"):
        FourierQNN(1, encoding=encoding)


def test_float32_scales_do_not_split_frequencies():
    layer = FourierQNN(1, encoding=[0.1, 0.2, 0.3], trainable_scales=True)
    assert layer.frequencies.tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
