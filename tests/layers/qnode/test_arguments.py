"""A QNode of any signature gives PennyLane's results, from one trace wherever that can be."""

import itertools

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.layers.qnode.agreement import assert_agree, assert_same_call, pair, trained
from tests.layers.torch_layer.pairs import route


def embedded(x, weights):
    qml.AngleEmbedding(x, range(3))
    qml.BasicEntanglerLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def nested(angles, more, *, scale=1.0):
    for wire, angle in enumerate(angles):
        qml.RY(scale * angle, wire)
    qml.CRX(more["control"], [0, 1])
    qml.Rot(*more["rest"][0], wires=1)
    return qml.probs([1, 0]), qml.var(qml.X(1))


def configured(x, depth, role, template, observable):
    for _ in range(depth):
        template(x, wires=[0, 1])
        qml.CNOT([0, 1])
    if role == "actor":
        qml.Hadamard(0)
    return qml.expval(observable)


def by_feature(x, theta):
    for wire in range(3):
        qml.RY(x[wire] * theta[wire], wire)
    qml.Toffoli([0, 1, 2])
    return qml.expval(qml.Z(2))


def without_arguments():
    qml.Hadamard(0)
    qml.CRY(0.4, [0, 1])
    return qml.probs()


def starred(*angles, **named):
    for angle in (*angles, *named.values()):
        qml.RX(angle, 0)
        qml.T(0)
    return {"z": qml.expval(qml.Z(0)), "rest": [qml.probs(0)]}


def with_bits(bits, theta):
    qml.BasisEmbedding(bits, range(3))
    qml.CRY(theta, [0, 2])
    return qml.probs(range(3))


CALLS = {
    "one row": (embedded, lambda: (trained(3), trained(2, 3))),
    "a batch": (embedded, lambda: (trained(5, 3), trained(2, 3))),
    "a square batch": (embedded, lambda: (trained(3, 3), trained(3, 3))),
    "a batch of one": (embedded, lambda: (trained(1, 3), trained(2, 3))),
    "a batch of weights": (embedded, lambda: (trained(3), trained(4, 2, 3))),
    "one set of weights as a batch": (embedded, lambda: (trained(3), trained(1, 2, 3))),
    "batches of both": (embedded, lambda: (trained(4, 3), trained(4, 2, 3))),
    "keywords": (embedded, lambda: {"weights": trained(2, 3), "x": trained(3)}),
    "an array": (embedded, lambda: (torch.rand(5, 3).double().numpy(), trained(2, 3))),
    "only arrays": (embedded, lambda: (np.linspace(0, 1, 3), torch.rand(2, 3).double().numpy())),
    "a list of floats": (embedded, lambda: (torch.rand(3).tolist(), trained(2, 3))),
    "integers": (embedded, lambda: (torch.randint(5, (4, 3)), trained(2, 3))),
    "containers": (
        nested,
        lambda: {
            "angles": [trained(), trained()],
            "more": {"control": trained(), "rest": (trained(3),)},
            "scale": float(torch.rand(())),
        },
    ),
    "Python values": (
        configured,
        lambda: (trained(2), 2, "actor", qml.AngleEmbedding, qml.X(0) @ qml.Z(1)),
    ),
    "rows last": (by_feature, lambda: (trained(3, 7), trained(3))),
    "rows last in a square": (by_feature, lambda: (trained(3, 3), trained(3))),
    "no arguments": (without_arguments, tuple),
    "stars and a dict of results": (starred, lambda: {"a": trained(), "b": trained(2)}),
    "bits": (with_bits, lambda: (torch.randint(2, (3,)), trained())),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_argument_is_traced_with_pennylanes_results(name):
    function, arguments = CALLS[name]
    # PennyLane turns integers into angles in single precision.
    assert_agree(*pair(function), arguments, atol=1e-6 if name == "integers" else 1e-9)


@pytest.mark.parametrize("rows", [(), (1,), (4,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("device", "method"),
    [
        ("default.qubit", "best"),
        ("default.qubit", "adjoint"),
        ("default.mixed", "best"),
        ("lightning.qubit", "best"),
        ("lightning.qubit", "parameter-shift"),
    ],
)
def test_shapes_and_dtypes_are_those_of_the_device(device, method, dtype, rows):
    def arguments():
        return torch.rand(*rows, 3, dtype=dtype), trained(2, 3, dtype=dtype)

    assert_agree(*pair(embedded, device, 3, diff_method=method), arguments, atol=2e-6, calls=2)


@given(st.data())
def test_calls_in_any_order_never_get_the_trace_of_other_values(data):
    ours, theirs = pair(configured)
    for _ in range(6):
        arguments = (
            trained(*data.draw(st.sampled_from([(2,), (2, 2), (3, 2)]))),
            data.draw(st.sampled_from([1, 2, True])),
            data.draw(st.sampled_from(["actor", "critic"])),
            data.draw(st.sampled_from([qml.AngleEmbedding, qml.IQPEmbedding])),
            data.draw(st.sampled_from([qml.Z(0), qml.X(1), 0.5 * qml.Z(1), 2.0 * qml.Z(1)])),
        )
        assert_same_call(ours, theirs, arguments)


def test_a_warm_call_does_not_call_the_function(monkeypatch):
    ours, _ = pair(embedded)
    ours(trained(3), trained(2, 3))
    monkeypatch.setattr(qml.queuing.AnnotatedQueue, "__enter__", None)
    assert len(ours(trained(3), trained(2, 3))) == 3


def test_one_tensor_in_two_places_and_then_two_tensors():
    def twice(a, b):
        qml.RX(a, 0)
        qml.RY(2 * b, 0)
        return qml.expval(qml.Z(0))

    ours, theirs = pair(twice)
    same = trained()
    for arguments in [(same, same), (trained(), trained()), (same, same)]:
        assert_same_call(ours, theirs, arguments)


def test_an_argument_that_is_edited_between_calls_is_read_anew():
    class Settings:
        depth = 1

    def circuit(x, settings, wires, array):
        for _, wire in itertools.product(range(settings.depth), wires):
            qml.RY(x * array[wire], wire)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    ours, theirs = pair(circuit)
    arguments = x, settings, wires, array = trained(), Settings(), [0], np.array([1.0, 2.0])
    edits = (lambda: setattr(settings, "depth", 2), lambda: wires.append(1), lambda: array.fill(3))
    for edit in (x.detach, *edits):
        edit()
        assert_same_call(ours, theirs, arguments)


def test_a_float_that_decides_the_gates_is_not_taken_for_an_angle():
    def evolved(theta, time):
        for _ in range(int(time / 0.1)):
            qml.RX(theta, 0)
        return qml.expval(qml.Z(0))

    ours, theirs = pair(evolved)
    for time in (0.15, 0.35, 0.15, 0.55, 0.16):
        assert_same_call(ours, theirs, (trained(), time))


def test_numpy_and_torch_may_differ_on_an_array():
    def standardised(x, theta):
        qml.RY(x[0] / x.std() * theta, 0)  # torch divides by n - 1, and NumPy by n.
        return qml.expval(qml.Z(0))

    assert_agree(*pair(standardised), lambda: (torch.rand(3).double().numpy(), trained()), None)


def test_a_function_that_changes_its_argument_does_so_at_every_call():
    def doubling(angles, theta):
        angles *= 2
        qml.RY(angles[0] * theta, 0)
        return qml.expval(qml.Z(0))

    ours, _ = pair(doubling)
    angles, theta = np.ones(1), trained()
    for power in range(1, 4):
        assert_close(ours(angles, theta), torch.cos(2**power * theta))
    assert angles[0] == 8


def test_each_result_may_be_changed_in_place():
    ours, theirs = pair(embedded)
    x, weights, gradients = trained(3), trained(2, 3), []
    for qnode in (ours, ours, theirs):
        first, second, _ = qnode(x, weights)
        first += second
        gradients.append(torch.autograd.grad(first * second, weights))
    assert_close(gradients[:2], gradients[2:] * 2)


def test_autograds_arrays_go_to_pennylane():
    ours, theirs = pair(by_feature)
    x, theta = qml.numpy.array([0.1, 0.7, 0.3], requires_grad=False), qml.numpy.array([1.0, 2, 3])
    assert type(ours(x, theta)) is type(theirs(x, theta))
    np.testing.assert_allclose(qml.grad(ours)(x, theta), qml.grad(theirs)(x, theta))
    assert route(ours) == "pennylane"


def test_the_reason_for_recording_names_a_file_and_a_line():
    def drawn(theta):
        qml.RX(theta + np.random.default_rng().random(), 0)
        return qml.expval(qml.Z(0))

    ours, _ = pair(drawn)
    ours(trained())
    assert route(ours) == "recorded"
    assert f" at {__file__}:" in repr(ours)
