"""What PennyLane, torch and Python do with a QNode also works on ours."""

import copy
import pickle

import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from tests.layers.qnode.agreement import assert_agree, assert_same_call, pair, trained


def circuit(x, weights):
    qml.AngleEmbedding(x, range(2))
    qml.RX(weights[0], 0)
    qml.RX(weights[1], 0)
    qml.CRY(weights[2], [0, 1])
    return qml.expval(qml.Z(1))


def arguments():
    return torch.rand(2, dtype=torch.float64), trained(3)


def test_the_decorator_takes_pennylanes_settings():
    made = qtorch.qnode(qml.device("default.qubit"), interface="torch", max_diff=2)(circuit)
    assert isinstance(made, qml.QNode)
    assert (made.__name__, made.interface) == ("circuit", "torch")
    assert made.execute_kwargs["max_diff"] == 2


def test_drawing_and_specs():
    ours, theirs = pair(circuit)
    given = arguments()
    assert qml.draw(ours)(*given) == qml.draw(theirs)(*given)
    assert qml.specs(ours)(*given)["resources"] == qml.specs(theirs)(*given)["resources"]


def test_set_shots_gives_another_qnode_of_ours():
    ours, theirs = pair(circuit)
    given = arguments()
    ours(*given)
    sampled = qml.set_shots(ours, 10)
    assert type(sampled) is qtorch.QNode
    counts = torch.stack([5 * sampled(*given) for _ in range(20)])
    assert_close(counts, counts.round())
    assert counts.std() > 0
    assert_same_call(ours, theirs, given)


@pytest.mark.parametrize(
    "transform",
    [
        qml.transforms.merge_rotations,
        qml.compile,
        qml.transforms.split_non_commuting,
        qml.gradients.param_shift,
        lambda qnode: qml.metric_tensor(qnode, approx="block-diag"),
        lambda qnode: qml.matrix(qnode, wire_order=[0, 1]),
    ],
)
def test_transforms(transform):
    ours, theirs = map(transform, pair(circuit))
    assert_agree(ours, theirs, lambda: (trained(2), trained(3)), None, calls=2)


def test_update_keeps_or_changes_the_backend():
    noisy = qtorch.backends.Simulator(noise_model="Garnet")
    ours = qtorch.QNode(circuit, qml.device("default.qubit"), backend=noisy)
    assert ours.update(diff_method="adjoint").backend is noisy
    given = arguments()
    assert_close(ours.update(backend=None)(*given), pair(circuit)[1](*given))
    assert ours.backend is noisy


def test_assigning_another_function_takes_effect():
    def other(x, weights):
        qml.RY(x[0] + weights[0], 0)
        return qml.probs(0)

    ours, theirs = pair(circuit)
    assert_agree(ours, theirs, arguments)
    ours.func = theirs.func = other
    assert_agree(ours, theirs, arguments)


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_copies(duplicate, device):
    ours, theirs = pair(circuit, device, wires=2)
    ours(*arguments())
    assert_agree(duplicate(ours), theirs, arguments, atol=1e-6)


def test_a_deep_copy_of_a_model_reads_its_own_weights():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.theta = torch.nn.Parameter(torch.tensor(1.0, dtype=torch.float64))
            self.qnode = qtorch.QNode(self.circuit, qml.device("default.qubit"))

        def circuit(self):
            qml.RX(self.theta, 0)
            return qml.expval(qml.Z(0))

    model = Model()
    model.qnode()
    twin = copy.deepcopy(model)
    twin.theta.data.zero_()
    assert_close((twin.qnode().item(), model.qnode()), (1.0, model.theta.cos()))


def test_vmap_hessians_and_compile():
    ours, theirs = pair(circuit)
    x, weights = trained(4, 2), trained(3)
    assert_close(torch.vmap(ours, (0, None))(x, weights), theirs(x, weights))
    hessians = [torch.autograd.functional.hessian(each, (x[0], weights)) for each in (ours, theirs)]
    assert_close(*hessians)
    assert_close(*(torch.func.jacrev(each, 1)(x, weights) for each in (ours, theirs)))
    compiled = torch.compile(lambda rows: 2 * ours(rows, weights), backend="eager")
    assert_close(compiled(x), 2 * theirs(x, weights))


def test_a_tracker_counts_as_it_does_in_pennylane():
    ours, _ = pair(circuit)
    ours(*arguments())
    with qml.Tracker(ours.device) as tracker, pytest.warns(qtorch.backends.FallbackWarning):
        ours(*arguments())
    assert tracker.totals["executions"] == 1


def test_a_layer_takes_the_qnode_and_its_backend():
    def layered(inputs, weights):
        return circuit(inputs, weights)

    backend = qtorch.backends.Simulator(shots=10)
    ours = qtorch.QNode(layered, qml.device("default.qubit"), backend=backend)
    assert qtorch.TorchLayer(ours, {"weights": 3}).backend is backend
    assert qml.qnn.TorchLayer(ours, {"weights": 3})(torch.rand(5, 2)).shape == (5,)
