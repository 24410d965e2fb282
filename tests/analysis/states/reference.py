"""A circuit as a layer, beside its state from PennyLane alone."""

import importlib.util

import pennylane as qml
import torch

import qtorch


def layer_of(function, shapes, wires=None, device="default.qubit", **settings):
    qnode = qml.QNode(function, qml.device(device, wires=wires), **settings)
    return qtorch.TorchLayer(qnode, shapes).double()


def state_qnode(layer, device="default.qubit"):
    """The layer's gates, ending in `qml.state()`."""

    def circuit(*args, **kwargs):
        with qml.QueuingManager.stop_recording():
            tape = qml.tape.make_qscript(layer.qnode.func)(*args, **kwargs)
        for gate in tape.operations:
            qml.apply(gate)
        return qml.state()

    device = qml.device(device, wires=layer.qnode.device.wires)
    return qml.QNode(circuit, device, interface="torch", diff_method="backprop")


def expected_states(layer, x, device="default.qubit"):
    qnode = state_qnode(layer, device)
    return torch.stack([qnode(row, **layer.qnode_weights) for row in x])


def rows(*shape):
    return torch.rand(*shape, dtype=torch.float64, requires_grad=True)


def workloads(shared):
    """Each public circuit's name, layer and width."""
    spec = importlib.util.spec_from_file_location("workloads", shared / "circuits/workloads.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    for make in module.ALL:
        function, shapes, wires, width = make()
        yield make.__name__, layer_of(function, shapes, wires), width


def hardware_efficient(wires=3, depth=2, **settings):
    def circuit(inputs, weights, gains):
        qml.AngleEmbedding(torch.tanh(inputs * gains), range(wires), rotation="Y")
        qml.StronglyEntanglingLayers(weights, range(wires))
        qml.CRX(weights[0, 0, 0] * inputs[..., 0], [0, wires - 1])
        return [qml.expval(qml.Z(wire)) for wire in range(wires)]

    return layer_of(circuit, {"weights": (depth, wires, 3), "gains": wires}, wires, **settings)
