"""Less obvious things that a circuit reads, and ordinary ones that must not cost it its trace."""

import argparse
import collections
import dataclasses
import enum
import functools
import types
import typing
from functools import partial
from operator import attrgetter

import lightning
import numpy as np
import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from tests.layers.torch_layer.pairs import assert_agree, pair, route, rows
from tests.tracing.test_staleness import attribute, closure, item, scaled_by


@dataclasses.dataclass
class Config:
    scale: float = 1.0
    seed: int = 0


class Gate(enum.Enum):
    X = "RX"
    Y = "RY"


class Level(enum.IntEnum):
    LOW = 1


class Sizes(typing.NamedTuple):
    scale: float = 1.0


def enum_method():
    read, write = closure()

    class Mode(enum.Enum):
        ONLY = 1

        def scale(self):
            return read()

    mode = Mode.ONLY
    return lambda: mode.scale(), write


def enum_value():
    member = enum.Enum("Mode", {"ONLY": [1.0]}).ONLY
    return lambda: member.value[0], partial(member.value.__setitem__, 0)


def library_base():
    class Own(collections.UserDict):
        pass

    return item(Own(scale=1.0), "scale")


def getter():
    config = Config()
    return lambda: attrgetter("scale")(config), partial(setattr, config, "scale")


def matched():
    config = Config()

    def read():
        match config:
            case types.SimpleNamespace(scale=value):
                return value

    config = types.SimpleNamespace(scale=1.0)
    return read, partial(setattr, config, "scale")


def compared():
    config, default = Config(), Config()
    return lambda: 1.0 if config == default else 2.0, partial(setattr, config, "scale")


def record_of_array():
    array = np.ones(1, [("scale", float)])
    record = array[0]
    return lambda: float(record["scale"]), array["scale"].fill


def own_ufunc():
    read, write = closure()
    ufunc = np.frompyfunc(lambda _: read(), 1, 1)
    return lambda: ufunc(0), write


def hyperparameter():
    gate = qml.PauliRot(0.1, "X", 0)
    gate.hyperparameters["scale"] = 1.0
    return lambda: gate.hyperparameters["scale"], partial(gate.hyperparameters.__setitem__, "scale")


def sparse():
    tensor = torch.ones(1).double().to_sparse()
    return lambda: tensor.to_dense()[0], tensor.values().fill_


def frozen_layer():
    inner = scaled_by(lambda: 1.0)[1].requires_grad_(False)
    return lambda: inner(torch.ones(1).double()), inner.weights.fill_


def cached():
    @functools.cache
    def values():
        return [1.0]

    return lambda: values()[0], partial(values().__setitem__, 0)


SOURCES = {
    "number": lambda: attribute(type("Number", (int,), {})()),
    "device": lambda: attribute(qml.device("default.qubit")),
    "tensor": lambda: attribute(torch.ones(1)),
    "partial": lambda: attribute(partial(max, 1)),
    **{
        source.__name__: source
        for source in (
            *(enum_method, enum_value, library_base, getter, matched, compared, record_of_array),
            *(own_ufunc, hyperparameter, sparse, frozen_layer, cached),
        )
    },
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_change_is_seen(name):
    read, write = SOURCES[name]()
    (ours, theirs), x = scaled_by(read), rows(3, 1)
    assert_agree(ours, theirs, x, None)
    before = ours(x)
    write(2.0)
    assert not torch.allclose(theirs(x), before)
    assert_agree(ours, theirs, x, None)


def test_a_library_that_draws_from_numpys_generator():
    ours, _ = scaled_by(lambda: qml.device("default.qubit")._rng.uniform())
    x = rows(3, 1)
    assert len({ours(x)[0].item() for _ in range(4)}) == 4


ORDINARY = {
    "pi": lambda self: np.pi / self.n_qubits,
    "gate by name": lambda self: getattr(qml, self.gate.value).num_params,
    "comprehension": lambda self: sum([k * self.n_qubits for k in range(3)]),
    "dataclass": lambda self: self.config.scale + self.config.seed,
    "arguments": lambda self: self.arguments.scale,
    "enum": lambda self: 1.0 if self.gate is Gate.X else 2.0,
    "whole enum": lambda self: len([gate.name for gate in Gate]) * Level.LOW.value,
    "named tuple": lambda self: self.sizes.scale,
    "device": lambda self: len(self.simulator.wires),
    "mode": lambda self: 1.0 + self.training,
    "hyperparameters": lambda self: self.hparams.scale,
    "placement": lambda self: torch.ones((), device=self.device),
    "conversion": lambda self: torch.ones(()).to(self.dtype).double(),
    "inherited": lambda self: self.width(),
}


class Base(lightning.LightningModule):
    def width(self):
        return self.n_qubits


class Model(Base):
    def __init__(self, read, scale=0.5):
        super().__init__()
        self.save_hyperparameters("scale")
        self.read, self.n_qubits, self.gate, self.config = read, 2, Gate.X, Config()
        self.arguments, self.sizes = argparse.Namespace(scale=2.0), Sizes()
        self.simulator = qml.device("default.qubit", wires=1)
        self.layer = qtorch.TorchLayer(qml.QNode(self.circuit, self.simulator), {})

    def width(self):
        return super().width() + 1

    def circuit(self, inputs):
        qml.RX(inputs[..., 0] * self.read(self), 0)
        return qml.expval(qml.Z(0))


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_code_is_traced(name):
    model, x = Model(ORDINARY[name]), rows(3, 1)
    for _ in range(2):
        assert_close(model.layer(x), (x[:, 0] * model.read(model)).cos())
        assert route(model.layer) == "traced", repr(model.layer)
        model.n_qubits, model.gate, model.hparams.scale = 3, Gate.Y, 0.7


def test_inputs_that_are_too_wide_to_trace():
    def circuit(inputs, weights):
        qml.RX(inputs.mean(-1) + weights, 0)
        return qml.expval(qml.Z(0))

    assert_agree(*pair(circuit, {"weights": ()}), rows(2, 2**19 + 1), "recorded", calls=1)
