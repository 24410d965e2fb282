"""Whatever a circuit reads may change between calls, and the result is still PennyLane's."""

import dataclasses
import itertools
import random
import sys
import types
import typing
from functools import partial

import lightning
import numpy as np
import pennylane as qml
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import qtorch
from tests.hardware.exact import Exact
from tests.layers.torch_layer.pairs import assert_agree, pair, route, rows

SCALE = 1.0


def scaled_by(read):
    def circuit(inputs, weights):
        qml.RX(inputs[..., 0] * read(), 0)
        qml.RY(weights, 0)
        return qml.expval(qml.Z(0))

    return pair(circuit, {"weights": ()})


def read_global():
    return SCALE


def closure():
    value = 1.0

    def write(new):
        nonlocal value
        value = new

    return lambda: value, write


def item(container, key):
    return lambda: container[key], partial(container.__setitem__, key)


def nested():
    config = {"layers": [{"scale": 1.0}]}
    return lambda: config["layers"][0]["scale"], partial(config["layers"][0].__setitem__, "scale")


def growing():
    values = [1.0]
    return lambda: sum(values), values.append


def attribute(owner):
    owner.scale = 1.0
    return lambda: owner.scale, partial(setattr, owner, "scale")


def reflected():
    owner = types.SimpleNamespace(scale_0=1.0)
    return lambda: getattr(owner, f"scale_{0}"), partial(setattr, owner, "scale_0")


class Settings:
    scale = 1.0

    @property
    def doubled(self):
        return 2 * self.scale

    def __call__(self):
        return self.doubled


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


def shadowed():
    settings = Settings()
    return settings, partial(setattr, settings, "scale")


def class_attribute():
    class Own(Settings):
        scale = 1.0

    return Own(), partial(setattr, Own, "scale")


def default_argument():
    def read(values=[1.0]):  # noqa: B006
        return values[0]

    return read, partial(read.__defaults__[0].__setitem__, 0)


def replaced_function():
    functions = {"read": lambda: 1.0}
    return lambda: functions["read"](), lambda new: functions.update(read=lambda: new)


def tensor_data():
    tensor = torch.ones(1, dtype=torch.float64)
    return lambda: tensor[0], tensor.data.fill_


def buffer():
    module = nn.Module()
    module.register_buffer("scale", torch.ones((), dtype=torch.float64))
    return lambda: module.scale, lambda new: setattr(module, "scale", torch.tensor(new).double())


def called_module():
    module = nn.Sequential(nn.Hardtanh(0, 1.0))
    return lambda: module(torch.tensor(9.0)), partial(setattr, module[0], "max_val")


def hooked_module():
    module = nn.Identity()
    return lambda: module(1.0), lambda new: module.register_forward_hook(lambda *_: new)


def imported():
    module = sys.modules["qtorch_test_settings"] = types.ModuleType("qtorch_test_settings")
    module.scale = 1.0

    def read():
        import qtorch_test_settings

        return qtorch_test_settings.scale

    return read, partial(setattr, module, "scale")


@dataclasses.dataclass
class Record:
    scale: float = 1.0


class Described(nn.Module):
    def extra_repr(self):
        return str(self.scale)


def through_text(owner, show):
    _, write = attribute(owner)
    return lambda: float(show(owner).rstrip(")")[-3:]), write


def reclassed():
    settings = Settings()
    return settings, lambda new: setattr(
        settings, "__class__", type("Other", (Settings,), {"scale": new})
    )


def singleton():
    class Singleton(type):
        def __call__(cls):
            if "instance" not in vars(cls):
                cls.instance = super().__call__()
            return cls.instance

    class Shared(Settings, metaclass=Singleton):
        pass

    return lambda: Shared().scale, partial(setattr, Shared(), "scale")


def hamiltonian_coefficients():
    coefficients = np.ones(2)
    hamiltonian = qml.Hamiltonian(coefficients, [qml.Z(0), qml.X(0)])
    return lambda: hamiltonian.coeffs[0], coefficients.fill


def lightning_module():
    module = lightning.LightningModule()
    module.config = Record()
    return lambda: module.config.scale, partial(setattr, module.config, "scale")


def named_tuple():
    class Named(typing.NamedTuple):
        scale: float

    holder = [Named(1.0)]
    return lambda: holder[0].scale, lambda new: holder.__setitem__(0, Named(new))


def helper_made_inside(member):
    """The function builds an object, one of whose implicit methods reads the setting."""
    setting = [1.0]

    def store(self, *_):
        vars(self)["stored"] = setting[0]

    def assigned():
        helper = Helper()
        helper.scale = 0
        return helper.stored

    implementations = {"__setattr__": store, "scale": property(fset=store)}
    implementations["__str__"] = lambda _: str(setting[0])
    Helper = type("Helper", (), {member: implementations[member]})
    read = (lambda: float(str(Helper()))) if member == "__str__" else assigned
    return read, partial(setting.__setitem__, 0)


SOURCES = {
    "helper's __setattr__": lambda: helper_made_inside("__setattr__"),
    "helper's setter": lambda: helper_made_inside("scale"),
    "helper's __str__": lambda: helper_made_inside("__str__"),
    "dataclass": lambda: attribute(Record()),
    "format field": lambda: through_text(Settings(), "{0.scale}".format),
    "format call": lambda: through_text(Settings(), lambda each: "{.scale!s}".format(*[each])),
    "repr": lambda: through_text(Record(), repr),
    "f-string": lambda: through_text(types.SimpleNamespace(), lambda each: f"{each}"),
    "percent": lambda: through_text(Record(), lambda each: "%s" % each),  # noqa: UP031
    "module's text": lambda: through_text(Described(), str),
    "class": reclassed,
    "global": lambda: (read_global, partial(globals().__setitem__, "SCALE")),
    "list": lambda: item([1.0], 0),
    "dict": lambda: item({"a": 1.0}, "a"),
    "array": lambda: item(np.ones(2), 1),
    "namespace": lambda: attribute(types.SimpleNamespace()),
    "module": lambda: attribute(nn.Module()),
    "python module": lambda: attribute(types.ModuleType("settings")),
    "function attribute": lambda: attribute(lambda: None),
    **{
        source.__name__: source
        for source in (
            *(closure, nested, growing, reflected, shadowed, class_attribute, default_argument),
            *(replaced_function, tensor_data, buffer, called_module, hooked_module, imported),
            *(singleton, hamiltonian_coefficients, lightning_module, named_tuple),
        )
    },
}
HIDDEN = {"slots": lambda: attribute(Slotted()), "bytes": lambda: item(bytearray(b"\1"), 0)}


@pytest.mark.parametrize("name", SOURCES | HIDDEN)
def test_a_change_is_seen(name):
    read, write = (SOURCES | HIDDEN)[name]()
    ours, theirs = scaled_by(read)
    x = rows(3, 1)
    for value in (2, 3, 2):
        assert_agree(ours, theirs, x, "recorded" if name in HIDDEN else "traced")
        before = ours(x)
        write(value if name == "bytes" else float(value))
        assert not torch.allclose(ours(x), before)
    assert_agree(ours, theirs, x, None)


def test_a_value_that_changes_at_every_call_is_traced_again_once_it_settles():
    read, write = closure()
    ours, theirs = scaled_by(read)
    for step in range(11):
        write(step / 10)
        assert_agree(ours, theirs, rows(3, 1), None, calls=1)
    assert route(ours) == "recorded"
    assert_agree(ours, theirs, rows(3, 1), None, calls=8)
    assert route(ours) == "traced"


def own_generator(make, draw):
    generator = make()
    return lambda: draw(generator)


@pytest.mark.parametrize(
    "source",
    [
        lambda: lambda: torch.rand(()),
        lambda: lambda: nn.functional.dropout(torch.ones(5), 0.5).sum(),
        lambda: lambda: np.random.rand(),
        lambda: lambda: random.random(),
        lambda: random.random,
        lambda: partial(np.random.normal, 0, 1),
        partial(own_generator, lambda: np.random.default_rng(0), lambda g: g.normal()),
        partial(own_generator, lambda: random.Random(0), lambda g: g.gauss(0, 1)),
        partial(own_generator, torch.Generator, lambda g: torch.rand((), generator=g)),
        partial(own_generator, itertools.count, next),
        partial(own_generator, lambda: list(range(20)), list.pop),
    ],
)
def test_random_and_counting_circuits_draw_what_pennylanes_do(source):
    results = []
    for which in range(2):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(0)
        layer, x = scaled_by(source())[which], rows(3, 1)
        results.append([layer(x) for _ in range(7)])
    assert_close(*results, atol=1e-7, rtol=0)


def test_a_template_without_a_seed_is_drawn_at_every_call():
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3))
        qml.RandomLayers(weights, range(3), seed=None)
        return qml.probs(range(3))

    ours, x = pair(circuit, {"weights": (3, 8)})[0], rows(2, 3)
    assert len({ours(x)[0, 0].item() for _ in range(4)}) == 4


class Hybrid(nn.Module):
    """A circuit that is a method, and reads the model's parameters, children and mode."""

    def __init__(self, layer_class):
        super().__init__()
        self.gain, self.mixer, self.depth = nn.Parameter(torch.rand(2)), nn.Linear(2, 2), 1
        self.layer = layer_class(qml.QNode(self.circuit, qml.device("default.qubit")), {"w": 2})

    def circuit(self, inputs, w):
        for _ in range(self.depth):
            qml.AngleEmbedding(self.mixer(inputs) * self.gain + w, range(2))
            (qml.CNOT if self.training else qml.CZ)([0, 1])
        return qml.probs(range(2))

    def forward(self, x):
        self.latest = self.layer(x)
        return self.latest


def test_outer_parameters_train_as_under_pennylane():
    histories = []
    for layer_class in (qtorch.TorchLayer, qml.qnn.TorchLayer):
        torch.manual_seed(0)
        model, x, history = Hybrid(layer_class).double(), rows(5, 2), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for step in range(12):
            model.train(step % 4 != 3)
            model.depth = 1 + step // 6
            optimizer.zero_grad()
            model(x)[:, 1].sum().backward()
            optimizer.step()
            history += [model.latest, *(p.detach().clone() for p in model.parameters())]
        swapped = {"gain": torch.ones(2).double(), "mixer.bias": torch.zeros(2).double()}
        histories.append([*history, torch.func.functional_call(model, swapped, x), model(x)])
        assert "because" not in repr(model)
    assert_close(*histories, atol=1e-10, rtol=0)


def test_weights_that_are_tied_for_one_call():
    def circuit(inputs, a, b):
        qml.RX(inputs[..., 0] * a, 0)
        qml.RY(b, 0)
        return qml.expval(qml.Z(0))

    ours, theirs = pair(circuit, {"a": (), "b": ()})
    own, ours.b, x = ours.b, ours.a, rows(3, 1)
    assert_close(ours(x), (x[:, 0] * ours.a).cos() * ours.a.cos())
    ours.b = own
    assert_agree(ours, theirs, x)


def test_observables_and_matrices_that_change_in_place():
    matrix, gate = np.diag([1.0, 2.0]), torch.eye(2, dtype=torch.complex128)
    observable = qml.Hermitian(matrix, 0)

    def circuit(inputs, weights):
        qml.RX(inputs[..., 0] * weights, 0)
        qml.QubitUnitary(gate, 0)
        return qml.expval(observable)

    ours, theirs = pair(circuit, {"weights": ()})
    for change in (lambda: None, lambda: matrix.fill(0.5), lambda: gate.copy_(1j * gate.flip(0))):
        change()
        assert_agree(ours, theirs, rows(3, 1))


def test_the_qnode_itself_may_change():
    ours, theirs = scaled_by(lambda: 1.0)
    assert_agree(ours, theirs, rows(3, 1))
    ours.qnode.func = scaled_by(lambda: 2.0)[0].qnode.func
    assert_agree(ours, theirs, rows(3, 1))
    ours.qnode = theirs.qnode = scaled_by(lambda: 3.0)[0].qnode
    assert_agree(ours, theirs, rows(3, 1))


def test_a_backward_hook_that_is_added_later():
    mixer = nn.Linear(2, 2).double()

    def circuit(inputs, weights):
        qml.AngleEmbedding(mixer(inputs) * weights, range(2))
        return qml.probs(range(2))

    ours, theirs = pair(circuit, {"weights": 2})
    assert_agree(ours, theirs, rows(3, 2))
    mixer.register_full_backward_hook(lambda module, given, _: (2 * given[0],))
    assert_agree(ours, theirs, rows(3, 2), "recorded")


def test_a_trace_from_a_dry_run_does_not_outlive_it():
    model, x, exact = Hybrid(qtorch.TorchLayer), torch.rand(3, 2), Exact()
    qtorch.estimate_cost(model, x, exact, backward=True)
    model.depth = 2
    expected = model(x)
    model.layer.backend = exact
    assert_close(model(x), expected)
