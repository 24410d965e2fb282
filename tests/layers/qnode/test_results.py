"""States, entropies and samples on the engine."""

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

from tests.layers.qnode.agreement import assert_agree, pair, trained
from tests.layers.torch_layer.pairs import route

ENDINGS = {
    "state": qml.state,
    "density matrix": lambda: qml.density_matrix([2, 0]),
    "purity": lambda: qml.purity([0]),
    "entropy": lambda: qml.vn_entropy([1], log_base=2),
    "mutual information": lambda: qml.mutual_info([0], [2]),
    "several": lambda: (qml.expval(qml.X(0)), qml.purity([1, 2]), qml.probs([1])),
}


def ending_in(ending):
    def circuit(x, weights):
        qml.AngleEmbedding(x, range(3), rotation="Y")
        qml.StronglyEntanglingLayers(weights, range(3))
        return ending()

    return circuit


@pytest.mark.parametrize("rows", [(), (2,)])
@pytest.mark.parametrize("device", ["default.qubit", "default.mixed"])
@pytest.mark.parametrize("name", ENDINGS)
def test_results_that_follow_from_the_state(name, device, rows):
    ours, theirs = pair(ending_in(ENDINGS[name]), device, wires=4)
    # default.mixed takes some gates through float32.
    atol = 1e-6 if device == "default.mixed" else 1e-9
    assert_agree(ours, theirs, lambda: (trained(*rows, 3), trained(1, 3, 3)), atol=atol, calls=2)


@pytest.mark.parametrize("rows", [(), (2,)])
@pytest.mark.parametrize(
    "ending",
    [qml.sample, lambda: qml.sample(qml.X(0)), lambda: (qml.sample(wires=[2]), qml.counts())],
)
def test_samples_have_pennylanes_shapes_and_dtypes(ending, rows):
    ours, theirs = pair(ending_in(ending), wires=3, shots=7)
    arguments = torch.rand(*rows, 3), torch.rand(1, 3, 3)
    found, expected = ours(*arguments), theirs(*arguments)
    if isinstance(expected, tuple):
        assert type(found[1]) is type(expected[1])
        found, expected = found[0], expected[0]
    assert (type(found), found.shape, found.dtype) == (
        type(expected),
        expected.shape,
        expected.dtype,
    )
    assert route(ours) == "traced"


def test_counts_follow_the_probabilities_and_the_seed():
    shots, arguments = 20_000, (torch.rand(3), torch.rand(1, 3, 3))
    ours, _ = pair(ending_in(lambda: qml.counts(wires=[2, 0], all_outcomes=True)), shots=shots)
    _, exact = pair(ending_in(lambda: qml.probs([2, 0])))
    torch.manual_seed(1)
    counts = ours(*arguments)
    frequencies = np.array([counts[bits] for bits in ("00", "01", "10", "11")]) / shots
    assert_close(torch.tensor(frequencies), exact(*arguments), atol=2 / shots**0.5, rtol=0)
    assert ours(*arguments) != counts
    torch.manual_seed(1)
    assert ours(*arguments) == counts
