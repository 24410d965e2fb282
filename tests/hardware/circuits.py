"""Small users' circuits, each with something that the papers' circuits lack."""

import numpy as np
import pennylane as qml
import torch

GAIN = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)


def bases(inputs, weights):
    qml.AngleEmbedding(inputs, ["a", "b"], rotation="Y")
    qml.StronglyEntanglingLayers(weights, ["a", "b"])
    hermitian = qml.Hermitian(np.array([[1, 2j], [-2j, 0]]), "b")
    return [qml.expval(qml.X("a") @ qml.Y("b")), qml.probs("a"), qml.var(hermitian)]


def amplitudes(inputs, weights):
    qml.AmplitudeEmbedding(inputs, range(3), normalize=True, pad_with=0.0)
    qml.BasicEntanglerLayers(weights, range(3))
    return qml.probs([2, 0])


def nonlinear(inputs, weights):
    for wire in range(2):
        qml.RY(torch.arctan(GAIN * inputs[..., wire]), wire)
        qml.RZ(inputs[..., wire] ** 2, wire)
        qml.RX(weights[0] * weights[1], wire)
    qml.CRY(weights[0], [0, 1])
    return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]


def measuring(inputs, weights):
    qml.AngleEmbedding(inputs, [0, 1])
    first = qml.measure(0, reset=True)
    qml.cond(first, qml.RY, qml.RX)(weights[0], 1)
    qml.CRX(weights[1], [1, 0])
    qml.cond(first & qml.measure(1), qml.RY)(weights[2], 0)
    return [qml.expval(qml.Z(0)), qml.expval(first)]


def trained_observable(inputs, weights):
    qml.AngleEmbedding(inputs, [0, 1])
    qml.CRY(weights[0], [0, 1])
    return qml.expval(weights[1] * qml.X(1) + weights[2] * qml.Z(0) @ qml.Z(1))


def late_state(inputs, weights):
    qml.RY(weights, 0)
    qml.AmplitudeEmbedding(inputs.detach(), [1, 2], normalize=True)
    qml.CSWAP([0, 1, 2])
    return qml.expval(qml.Z(1))


#: The function, its weights' shapes and the width of its inputs.
OWN = {
    "bases": (bases, {"weights": (1, 2, 3)}, 2),
    "amplitudes": (amplitudes, {"weights": (1, 3)}, 6),
    "nonlinear": (nonlinear, {"weights": 2}, 2),
    "measuring": (measuring, {"weights": 3}, 2),
    "trained observable": (trained_observable, {"weights": 3}, 2),
    "late state": (late_state, {"weights": ()}, 4),
}
